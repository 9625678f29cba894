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

// undated is a time in Unix seconds that is later than any timestamp in a file. A Service without a
// creationTimestamp gets undated plus the number of the merge that first saw the Service. In a conflict, the
// Service then loses to the Services that existed before it.
const undated = 1 << 40

// objectSet holds the objects that are in force. Its key is the object and not the file, because files are
// renamed and objects move between files.
type objectSet map[objectKey]*trackedObject

type trackedObject struct {
	declared
	// missingSince is zero while a file declares the object.
	missingSince time.Time
	// expires is when a missing object is deleted. While a broken file may still declare the object, expires
	// is zero and inBrokenFile is true.
	expires      time.Time
	inBrokenFile bool
}

// pending reports whether any object is missing from the files, and whether any missing object has a time set for its
// deletion.
func (s objectSet) pending() (missing, expiring bool) {
	for _, o := range s {
		missing = missing || !o.missingSince.IsZero()
		expiring = expiring || !o.expires.IsZero()
	}
	return missing, expiring
}

// namesIn returns the names of the objects in s that occur as words in text. The names are in lower case.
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

// merge updates f.objects from the files. If an object is declared twice, the later declaration wins, as with
// kubectl apply. Declarations are ordered by file name and then by line.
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

// defaultCreated sets Created for a Service without a creationTimestamp. The Service keeps that value across
// edits. It must be set before the Service is stored, because stored values are never modified.
func (f *folder) defaultCreated(entry declared) {
	if entry.service == nil || entry.service.Created != 0 {
		return
	}
	entry.service.Created = undated + f.merges
	if last := f.objects[entry.objectKey]; last != nil && last.service.Created >= undated {
		entry.service.Created = last.service.Created
	}
}

// expire deletes the missing objects whose grace period has ended. It keeps an object that a broken file may
// declare, and keeps all objects while a file is being written.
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
		f.log.Warn("Keeping objects that are no longer declared, because a broken manifest may hold them; fix or remove that manifest",
			zap.String("file", path), zap.Int("objects", count))
	}
}

// publish replaces the content of the store with f.objects.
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
	// Store the other nodes before the Services, so that a reader of the store can tell when a Service's IP is another
	// node's address.
	storePeers(store, peers)
	storeNode(store, self, f.log)
	store.ReplaceAll(allServices, allSlices)
}
