package source

import (
	"cmp"
	"math"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// scanned is a folder that the test scans itself, by a clock of its own.
type scanned struct {
	testDir
	*running
	folder *folder
	now    time.Time
}

var (
	webYAML = serviceYAML("web", "10.0.0.1")
	dbYAML  = serviceYAML("db", "10.0.0.2")
	dnsYAML = serviceYAML("dns", "10.0.0.3")
)

const (
	onlyWeb  = "web=10.0.0.1"
	dbAndWeb = "db=10.0.0.2 web=10.0.0.1"
	allThree = "db=10.0.0.2 dns=10.0.0.3 web=10.0.0.1"
)

func documents(texts ...string) string { return strings.Join(texts, "---\n") }

func newScanned(t *testing.T) *scanned {
	core, logs := observer.New(zap.InfoLevel)
	s := &scanned{testDir: newTestDir(t), running: &running{Store: cluster.NewStore(), logs: logs}, now: time.Now()}
	s.folder = newFolder(ManifestsConfig{Dir: s.root, NodeName: "n1", Log: zap.New(core)})
	return s
}

// after lets time pass, scans once, and checks the Services.
func (s *scanned) after(pause time.Duration, want string) {
	s.Helper()
	s.now = s.now.Add(pause)
	s.folder.sync(s.Store, s.now)
	check(s.T, want, s.servicesText())
}

// holds checks the Services at once, and after every wait has run out.
func (s *scanned) holds(want string) {
	s.Helper()
	for _, pause := range []time.Duration{settleTime, time.Minute, time.Minute} {
		s.after(pause, want)
	}
}

func (s *scanned) remove(name string) { must(s.T, os.RemoveAll(s.path(name))) }

func (s *scanned) open(name string, flag int, text string) *os.File {
	file, err := os.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|flag, 0o600)
	must(s.T, err)
	s.Cleanup(func() { file.Close() })
	_, err = file.WriteString(text)
	must(s.T, err)
	return file
}

func (s *scanned) finish(file *os.File, text string) {
	_, err := file.WriteString(text)
	must(s.T, cmp.Or(err, file.Close()))
}

// swap does the first step of a ConfigMap's update, and link the second.
func (d testDir) swap(generation string, files map[string]string) {
	for name, text := range files {
		d.write(generation+"/"+name, text)
	}
	must(d.T, os.Symlink(generation, d.path("..data_tmp")))
	must(d.T, os.Rename(d.path("..data_tmp"), d.path("..data")))
}

func (d testDir) link(name string) { must(d.T, os.Symlink("..data/"+name, d.path(name))) }

func TestAFileIsNotUsedWhileAWriterHasItOpen(t *testing.T) {
	const slice = "kind: EndpointSlice\nmetadata: {name: s, labels: {kubernetes.io/service-name: web}}\nendpoints:\n- addresses: [10.1.0.1]\n"
	whole := documents(webYAML, slice+"- addresses: [10.1.0.2]\n", dbYAML)
	for name, cut := range map[string]int{"between documents": len(webYAML), "in a list": len(documents(webYAML, slice))} {
		t.Run(name, func(t *testing.T) {
			s := newScanned(t)
			s.write("a.yaml", whole)
			s.holds(dbAndWeb + ">10.1.0.1>10.1.0.2")
			file := s.open("a.yaml", os.O_TRUNC, whole[:cut])
			s.write("b.yaml", dnsYAML)
			s.holds(allThree + ">10.1.0.1>10.1.0.2")
			check(t, 1, s.logged("open for writing"))
			s.finish(file, strings.Replace(whole[cut:], "10.1.0.2", "10.1.0.3", 1))
			s.after(settleTime, allThree+">10.1.0.1>10.1.0.3")
		})
	}
}

func TestTheFirstSyncWaitsForAWriter(t *testing.T) {
	s := newScanned(t)
	s.write("b.yaml", dnsYAML)
	file := s.open("a.yaml", 0, webYAML)
	s.holds("")
	s.finish(file, "---\n"+dbYAML)
	s.after(settleTime, allThree)
}

func TestAFileWrittenInPiecesIsUsedWhenItRests(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", documents(webYAML, dbYAML, dnsYAML))
	s.holds(allThree)
	s.finish(s.open("a.yaml", os.O_TRUNC, webYAML), "")
	for range 3 {
		s.after(settleTime, allThree)
		s.after(gracePeriod-2*settleTime, allThree)
		s.finish(s.open("a.yaml", os.O_APPEND, "---\n"), dbYAML)
	}
	s.after(settleTime, allThree)
	s.after(gracePeriod, dbAndWeb)
}

func TestTheFirstSyncWaitsForAFileJustRewritten(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", webYAML)
	s.now = s.now.Add(time.Hour)
	must(t, os.Chtimes(s.path("a.yaml"), s.now, s.now))
	s.after(settleTime, "")
	s.finish(s.open("a.yaml", os.O_APPEND, "---\n"), dbYAML)
	s.after(time.Second, "")
	s.after(gracePeriod, dbAndWeb)
}

func TestAnObjectOutlivesAShortAbsence(t *testing.T) {
	for name, steps := range map[string][]func(*scanned){
		"an editor renames the file away": {
			func(s *scanned) { must(s.T, os.Rename(s.path("a.yaml"), s.path("a.yaml~"))) },
			func(s *scanned) { s.write("a.yaml", documents(webYAML, dbYAML)) },
		},
		"an editor saves a broken file": {
			func(s *scanned) { s.write("a.yaml", "["); s.holds(dbAndWeb) },
			func(s *scanned) { s.remove("a.yaml") },
			func(s *scanned) { s.write("a.yaml", "[") },
		},
		"a move in two steps": {
			func(s *scanned) { s.write("a.yaml", webYAML) },
			func(s *scanned) { s.write("b.yaml", dbYAML) },
		},
		"a move to a slow writer": {
			func(s *scanned) { s.open("b.yaml", 0, webYAML); s.holds(dbAndWeb) },
			func(s *scanned) { s.remove("a.yaml") },
		},
		"the folder is made anew": {
			func(s *scanned) { s.remove("a.yaml") },
			func(s *scanned) { s.remove(""); s.holds(dbAndWeb) },
			func(s *scanned) { s.write("b.yaml", webYAML) },
			func(s *scanned) { s.write("c.yaml", dbYAML) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScanned(t)
			s.write("a.yaml", documents(webYAML, dbYAML))
			s.holds(dbAndWeb)
			for _, step := range steps {
				step(s)
				s.after(time.Second, dbAndWeb)
			}
			s.holds(dbAndWeb)
		})
	}
}

func TestObjectsOutliveAFaultInARenamedFile(t *testing.T) {
	for name, text := range map[string]string{
		"bad syntax":       documents(webYAML, dbYAML+"\t["),
		"nothing legible":  "kind: [",
		"a broken object":  documents(webYAML, serviceYAML("db", "[]")),
		"a misspelt kind":  documents(webYAML, strings.Replace(dbYAML, "Service", "service", 1)),
		"swapped letters":  documents(webYAML, strings.Replace(dbYAML, "Service", "Servcie", 1)),
		"a wrong version":  documents(webYAML, strings.Replace(dbYAML, "v1", "v2", 1)),
		"an unnamed thing": documents(webYAML, "kind: Service"),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScanned(t)
			s.swap("..1", map[string]string{"a.yaml": documents(webYAML, dbYAML)})
			s.link("a.yaml")
			s.holds(dbAndWeb)
			s.swap("..2", map[string]string{"b.yaml": text, "c.yaml": dnsYAML})
			s.link("b.yaml")
			s.link("c.yaml")
			s.remove("a.yaml")
			s.holds(allThree)
			s.swap("..3", map[string]string{"b.yaml": webYAML, "c.yaml": dnsYAML})
			s.after(settleTime, allThree)
			s.after(gracePeriod, "dns=10.0.0.3 web=10.0.0.1")
		})
	}
}

func TestABrokenFileHoldsOnlyWhatItMayDeclare(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", documents(webYAML, dbYAML))
	s.holds(dbAndWeb)
	s.write("b.yaml", webYAML+"\t[")
	s.holds(dbAndWeb)
	s.remove("a.yaml")
	s.after(settleTime, dbAndWeb)
	s.after(gracePeriod, onlyWeb)
	s.holds(onlyWeb)
	check(t, 1, s.logged("no longer declared"))
}

func TestOrdinaryEditsLandPromptly(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", documents(webYAML, dbYAML))
	s.holds(dbAndWeb)
	s.finish(s.open("a.yaml", os.O_TRUNC, documents(serviceYAML("web", "1.0.0.1"), dbYAML)), "")
	s.after(settleTime, "db=10.0.0.2 web=1.0.0.1")

	// A file that keeps changing does not put off a deletion.
	for _, addr := range []string{"10.0.0.7", "10.0.0.8", "10.0.0.9"} {
		s.write("a.yaml", serviceYAML("web", addr))
		s.after(gracePeriod/3, "db=10.0.0.2 web="+addr)
	}
	s.write("a.yaml", webYAML)
	s.after(gracePeriod/3, onlyWeb)
}

func TestAConfigMapIsReadAheadOfItsLinks(t *testing.T) {
	s := newScanned(t)
	s.swap("..1", map[string]string{"a.yaml": webYAML, "z.yaml": serviceYAML("db", "10.0.0.9")})
	s.link("a.yaml")
	s.link("z.yaml")
	s.holds("db=10.0.0.9 web=10.0.0.1")
	s.swap("..2", map[string]string{"a.yaml": dbYAML, "b.yaml": webYAML})
	s.holds(dbAndWeb)
	check(t, 0, s.logs.Len())
}

func TestAScanNeverMixesTwoGenerations(t *testing.T) {
	s := newScanned(t)
	generation := func(addr string) map[string]string {
		return map[string]string{"a.yaml": serviceYAML("web", addr), "m.yaml": numbered(20, "---\nkind: Pod\nk: %d\n") + "#" + addr, "z.yaml": serviceYAML("db", addr)}
	}
	s.swap("..1", generation("10.0.0.1"))
	for name, text := range generation("10.0.0.2") {
		s.write("..2/"+name, text)
		s.link(name)
	}
	stop := make(chan struct{})
	stopped := make(chan error)
	go func() {
		var err error
		for i := 0; ; i++ {
			select {
			case <-stop:
				stopped <- err
				return
			case <-time.After(time.Duration(i%5) * time.Millisecond):
				err = cmp.Or(err, os.Symlink([]string{"..1", "..2"}[i%2], s.path("..tmp")), os.Rename(s.path("..tmp"), s.path("..data")))
			}
		}
	}()
	for range 300 {
		s.folder.sync(s.Store, s.now)
		if got := s.servicesText(); strings.Contains(got, "10.0.0.1") && strings.Contains(got, "10.0.0.2") {
			t.Errorf("got %s", got)
			break
		}
	}
	close(stop)
	must(t, <-stopped)
	s.swap("..3", generation("10.0.0.3"))
	s.after(settleTime, "db=10.0.0.3 web=10.0.0.3")
}

func TestServicesWithoutATimestampAgeInOrderOfArrival(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", webYAML)
	s.holds(onlyWeb)
	s.write("b.yaml", dnsYAML)
	s.holds("dns=10.0.0.3 web=10.0.0.1")
	s.remove("a.yaml")
	s.write("c.yaml", documents(dbYAML, serviceYAML("web", "10.0.0.4"), serviceYAML("zoo, creationTimestamp: '9999-01-01T00:00:00Z'", "10.0.0.5")))
	s.holds("db=10.0.0.2 dns=10.0.0.3 web=10.0.0.4 zoo=10.0.0.5")

	var names []string
	for _, service := range slices.SortedFunc(slices.Values(s.Services()), func(a, b *cluster.Service) int {
		return cmp.Or(cmp.Compare(cmp.Or(a.Created, math.MaxInt64), cmp.Or(b.Created, math.MaxInt64)), a.Name.Compare(b.Name))
	}) {
		names = append(names, service.Name.Name)
	}
	check(t, []string{"zoo", "web", "dns", "db"}, names)
}

func TestAFileOfManyFaultsLogsFew(t *testing.T) {
	s := newScanned(t)
	s.write("a.yaml", "kind: ServiceList\nitems:\n"+numbered(500, "- {metadata: {name: s%d}, spec: 1}\n- {metadata: {name: web}, spec: {clusterIP: 10.0.0.1}, k: 1}\n"))
	s.holds(onlyWeb)
	if count := s.logs.Len(); count > 3*(maxLogged+1) {
		t.Errorf("%d lines were logged", count)
	}
	check(t, 3, s.logged("more of the same"))
}
