package source

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// undated is later than any timestamp that a file can hold, in Unix seconds. A
// Service that has none is given this, plus the number of the merge that first
// met it, so that it yields to those that were there before it.
const undated = 1 << 40

// objectSet has the objects in force. It goes by object and not by file, since
// files are renamed and objects move between them.
type objectSet map[objectKey]*trackedObject

type trackedObject struct {
	declared
	// missingSince is zero while a file declares the object.
	missingSince time.Time
	// expires is when a missing object is deleted. It is zero while a broken file
	// may declare it, which inBrokenFile tells.
	expires      time.Time
	inBrokenFile bool
}

// pending reports whether an object is missing from the files, and whether one is in its grace period.
func (s objectSet) pending() (missing, expiring bool) {
	for _, o := range s {
		missing = missing || !o.missingSince.IsZero()
		expiring = expiring || !o.expires.IsZero()
	}
	return missing, expiring
}

// namesIn returns the objects' names that are words of text, in lower case.
func (s objectSet) namesIn(text []byte) sets.Set[string] {
	known := sets.Set[string]{}
	for key := range s {
		known.Insert(strings.ToLower(key.name.Name))
	}
	found := sets.Set[string]{}
	text = bytes.ToLower(bytes.ReplaceAll(text, []byte{0}, nil)) // UTF-16 has a zero beside each letter
	for word := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"',:[]{}`, r) }) {
		if known.Has(string(word)) && !found.Has(string(word)) {
			found.Insert(string(word))
		}
	}
	return found
}

type place struct {
	path string
	line int
}

func (p place) String() string { return fmt.Sprintf("%s:%d", p.path, p.line) }

type duplicate struct {
	objectKey
	used, ignored place
}

// merge brings the objects up to date with the files. Of two with one name the
// later wins, by file name and then by line, as with kubectl apply.
func (f *folder) merge(now time.Time, writing bool) {
	f.merges++
	var fresh faults[duplicate]
	reported := f.duplicates
	places := map[objectKey]place{}
	unusable := sets.Set[objectKey]{}
	f.duplicates = sets.Set[duplicate]{}
	for _, path := range f.paths(func(file *manifestFile) bool { return file.good != nil }) {
		content := f.files[path].good
		maps.Copy(unusable, content.unusable)
		for _, entry := range content.objects {
			here := place{path: path, line: entry.line}
			if earlier, ok := places[entry.objectKey]; ok {
				d := duplicate{objectKey: entry.objectKey, used: here, ignored: earlier}
				f.duplicates.Insert(d)
				if !reported.Has(d) {
					fresh.add(d)
				}
			}
			places[entry.objectKey] = here
			f.defaultCreated(entry)
			f.objects[entry.objectKey] = &trackedObject{declared: entry}
		}
	}
	fresh.log(f.log, func(d duplicate) {
		f.log.Warn("An object is declared twice; the later one is used", zap.String("kind", d.kind),
			zap.Stringer("name", d.name), zap.Stringer("used", d.used), zap.Stringer("ignored", d.ignored))
	})

	var missing []*trackedObject
	for key, o := range f.objects {
		if _, ok := places[key]; ok {
			continue
		}
		if unusable.Has(key) {
			*o = trackedObject{declared: o.declared}
		} else {
			missing = append(missing, o)
		}
	}
	f.expire(missing, now, writing)
}

// defaultCreated gives a Service without a timestamp its age, before the store has seen it.
func (f *folder) defaultCreated(entry declared) {
	if entry.service == nil || entry.service.Created != 0 {
		return
	}
	entry.service.Created = undated + f.merges
	if last := f.objects[entry.objectKey]; last != nil && last.service.Created >= undated {
		entry.service.Created = last.service.Created
	}
}

// expire deletes the missing objects whose grace period has run out, unless a file that
// cannot be used yet may declare them.
func (f *folder) expire(missing []*trackedObject, now time.Time, writing bool) {
	broken := f.paths(func(file *manifestFile) bool { return file.state == fileBroken })
	kept := map[string]int{}
	for _, o := range missing {
		if o.missingSince.IsZero() {
			o.missingSince = f.changed
		}
		at := slices.IndexFunc(broken, func(path string) bool { return f.files[path].mayDeclare(o.name, o.missingSince) })
		if at >= 0 && !o.inBrokenFile {
			kept[broken[at]]++
		}
		o.inBrokenFile = at >= 0
		if o.inBrokenFile {
			o.expires = time.Time{}
			continue
		}
		if o.expires.IsZero() {
			o.expires = f.changed.Add(gracePeriod)
		}
		if !writing && !now.Before(o.expires) {
			delete(f.objects, o.objectKey)
		}
	}
	for path, count := range kept {
		f.log.Warn("Objects that are no longer declared stay in force until a broken manifest, which may hold them, is fixed or removed",
			zap.String("file", path), zap.Int("objects", count))
	}
}

// publish makes the store hold the objects.
func (f *folder) publish(store *cluster.Store) {
	allServices := map[cluster.Name]*cluster.Service{}
	allSlices := map[cluster.Name]*cluster.Slice{}
	self := &cluster.Node{}
	peers := cluster.Peers{Known: true, Addrs: map[netip.Addr]struct{}{}, Kubelets: map[string]netip.AddrPort{}}
	for key, o := range f.objects {
		switch {
		case o.service != nil:
			allServices[key.name] = o.service
		case o.slice != nil:
			allSlices[key.name] = o.slice
		case key.name.Name == f.nodeName:
			self = o.node
		default:
			for _, addr := range o.peer.addrs {
				peers.Addrs[addr] = struct{}{}
			}
			if o.peer.kubelet.IsValid() {
				peers.Kubelets[key.name.Name] = o.peer.kubelet
			}
			peers.Sources = append(peers.Sources, o.peer.sources...)
			peers.PodCIDRs = append(peers.PodCIDRs, o.peer.podCIDRs...)
		}
	}
	sortSources(&peers)
	// Peers go first, so that no Service is planned without the node whose address it claims.
	storePeers(store, peers)
	storeNode(store, self, f.log)
	store.ReplaceAll(allServices, allSlices)
}
