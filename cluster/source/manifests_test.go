package source

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// testDir is a folder of manifests.
type testDir struct {
	*testing.T
	root string
}

func newTestDir(t *testing.T) testDir {
	return testDir{T: t, root: filepath.Join(t.TempDir(), "manifests")}
}

func (d testDir) path(name string) string { return filepath.Join(d.root, name) }

func (d testDir) write(name, text string) {
	must(d.T, os.MkdirAll(filepath.Dir(d.path(name)), 0o700))
	// Written in place, the file would be empty for a moment.
	must(d.T, os.WriteFile(d.path(".new"), []byte(text), 0o600))
	must(d.T, os.Rename(d.path(".new"), d.path(name)))
}

func (d testDir) start() *running {
	core, logs := observer.New(zap.InfoLevel)
	source, err := NewManifests(ManifestsConfig{Dir: d.root, NodeName: "n1", Log: zap.New(core)})
	must(d.T, err)
	return start(d.T, source, logs)
}

func TestManifestForms(t *testing.T) {
	service := serviceYAML("web", "10.0.0.1")
	const (
		bare     = `"metadata": {"name": "web"}, "spec": {"clusterIP": "10.0.0.1"}`
		asJSON   = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"Service\",\n\t" + bare + "\n}"
		justWeb  = "web=10.0.0.1; peers []"
		noneOfIt = "; peers []"
	)
	type files = map[string]string
	for name, tc := range map[string]struct {
		files         files
		want, warning string
	}{
		"several documents": {files: files{"a.yml": sliceYAML("web", "10.1.0.1") + "---\n" + service}, want: "web=10.0.0.1>10.1.0.1; peers []"},
		"JSON":              {files: files{"a.json": asJSON}, want: justWeb},
		"CRLF and a mark":   {files: files{"a.yaml": "\ufeff" + strings.ReplaceAll(service, "\n", "\r\n")}, want: justWeb},
		"List":              {files: files{"a.json": `{"apiVersion": "v1", "kind": "List", "metadata": {}, "items": [` + asJSON + `]}`}, want: justWeb},
		"ServiceList":       {files: files{"a.json": `{"apiVersion": "v1", "kind": "ServiceList", "items": [{` + bare + `}]}`}, want: justWeb},
		"other kinds":       {files: files{"a.yaml": "{apiVersion: apps/v1, kind: Deployment, spec: 1}\n---\n" + service}, want: justWeb},
		"other API group":   {files: files{"a.yaml": strings.Replace(service, "v1", "serving.knative.dev/v1", 1)}, want: noneOfIt},
		"other files":       {files: files{".a.yaml": service, "a.yaml~": service, "#a.yaml": service, "a.txt": service, "sub.yaml/a.yaml": service}, want: noneOfIt},
		"other Nodes":       {files: files{"a.yaml": nodeYAML("n1", "10.9.0.1"), "b.yaml": nodeYAML("n2", "10.9.0.2")}, want: "; peers [10.9.0.2]"},
		"a Node's annotated address": {
			files: files{"a.yaml": nodeYAML("n2, annotations: {projectcalico.org/IPv4Address: 10.8.0.2/24}", "10.9.0.2")},
			want:  "; peers [10.8.0.2 10.9.0.2]",
		},
		"misspelt field":    {files{"a.yaml": service + "  prots: []\n"}, justWeb, `line 6: unknown field "spec.prots"`},
		"misspelt kind":     {files{"a.yaml": "kind: service"}, noneOfIt, `line 1: ignoring kind "service"`},
		"stray character":   {files{"a.yaml": "kind: Service."}, noneOfIt, `line 1: ignoring kind "Service."`},
		"other core kinds":  {files: files{"a.yaml": "{apiVersion: v1, kind: ServiceAccount}\n---\n{apiVersion: v1, kind: PodList}"}, want: noneOfIt},
		"no such core kind": {files{"a.yaml": "{apiVersion: v1, kind: Services}"}, noneOfIt, `line 1: ignoring kind "Services"`},
		"misspelt List":     {files{"a.yaml": "kind: LIST"}, noneOfIt, `line 1: ignoring kind "LIST"`},
		"CR":                {files: files{"a.yaml": strings.ReplaceAll("kind: Secret\n---\n"+service, "\n", "\r")}, want: justWeb},
		"wrong type":        {files{"a.yaml": serviceYAML("db", "[]") + "---\n" + service}, justWeb, `line 5: spec.clusterIP: want a string, not []`},
		"bad time":          {files{"a.yaml": service + "---\n" + serviceYAML("db, creationTimestamp: noon", "10.0.0.2")}, justWeb, `line 9: metadata.creationTimestamp: want a time such as 2024-01-31T12:00:00Z, not "noon"`},
		"unlabelled slice":  {files{"a.yaml": "{kind: EndpointSlice, metadata: {name: s}}"}, noneOfIt, "lacks the label"},
		"the later wins":    {files{"a.yaml": serviceYAML("web", "10.0.0.2"), "b.yaml": service}, justWeb, "declared twice"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newTestDir(t)
			for name, text := range tc.files {
				dir.write(name, text)
			}
			r := dir.start()
			r.awaitSynced(t, tc.want)
			if tc.warning == "" {
				check(t, 0, r.logs.Len())
			} else {
				check(t, 1, r.logged(tc.warning))
			}
		})
	}
}

func TestManifestErrors(t *testing.T) {
	for name, tc := range map[string]struct{ text, want string }{
		"no kind":      {"\nmetadata: {name: a}", "line 2: the object has no kind"},
		"no name":      {"\nkind: Node", "line 2: the Node has no metadata.name"},
		"nested lists": {strings.Repeat("{kind: List, items: [\n", 4) + strings.Repeat("]}", 4), "line 4: Lists are nested more than 3 deep"},
		"wrong type in a list": {
			"kind: ServiceList\nitems:\n- metadata: {name: a}\n- spec:\n    ports:\n    - port: 1\n    - port: http\n",
			`line 7: spec.ports[1].port: want a 32-bit whole number, not "http"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := decodeManifest([]byte(tc.text), new(converter))
			check(t, tc.want, fmt.Sprint(err))
		})
	}
}

func TestManifestsFollowEdits(t *testing.T) {
	dir := newTestDir(t)
	dir.write("a.yaml", serviceYAML("web", "10.0.0.1"))
	r := dir.start()
	r.awaitSynced(t, "web=10.0.0.1; peers []")
	check(t, &cluster.Node{}, r.Node())
	check(t, web, r.Services()[0].Name)

	dir.write("a.yaml", serviceYAML("web", "10.0.0.2"))
	await(t, "web=10.0.0.2", r.servicesText)

	dir.write("a.yaml", serviceYAML("web", "[10.0.0.3"))
	r.awaitLog(t, "line 5: ")
	dir.write("b.yaml", serviceYAML("db", "10.0.0.4")+"---\n"+nodeYAML("n1", "10.9.0.1"))
	await(t, "db=10.0.0.4 web=10.0.0.2", r.servicesText)
	check(t, 1, r.logged(dir.path("a.yaml")))
	check(t, ips("10.9.0.1"), r.Node().Addrs)

	dir.write("a.yaml", "")
	r.awaitLog(t, "the file is empty")
	check(t, "db=10.0.0.4 web=10.0.0.2", r.servicesText())

	must(t, os.Remove(dir.path("a.yaml")))
	await(t, "db=10.0.0.4", r.servicesText)

	must(t, os.Rename(dir.root, dir.root+".old"))
	r.awaitLog(t, "Cannot read the manifests folder")
	check(t, "db=10.0.0.4", r.servicesText())
	for _, addr := range []string{"10.0.0.5", "10.0.0.6"} {
		must(t, os.MkdirAll(dir.root, 0o700))
		must(t, os.WriteFile(dir.path("b.yaml"), []byte(serviceYAML("db", addr)), 0o600)) // in place, the second time
		await(t, "db="+addr, r.servicesText)
	}
}

func TestBrokenObjectKeepsItsLastVersion(t *testing.T) {
	dir := newTestDir(t)
	write := func(objects ...string) { dir.write("a.yaml", strings.Join(objects, "---\n")) }
	write(serviceYAML("web", "10.0.0.1"), sliceYAML("web", "10.1.0.1"), nodeYAML("N1", "10.9.0.1"))
	r := dir.start()
	r.awaitSynced(t, "web=10.0.0.1>10.1.0.1; peers []")
	for _, addr := range []string{"10.0.0.4", "10.0.0.5"} {
		write(serviceYAML("web", "[]"), sliceYAML("web", "{}"), nodeYAML("N1", "[]"), serviceYAML("db", addr))
		await(t, "db="+addr+" web=10.0.0.1>10.1.0.1", r.servicesText)
		check(t, ips("10.9.0.1"), r.Node().Addrs)
	}
	write(serviceYAML("db", "10.0.0.4"))
	await(t, "db=10.0.0.4", r.servicesText)
}

func TestManifestsFollowConfigMapSwap(t *testing.T) {
	dir := newTestDir(t)
	swapIn := func(version, addr string) {
		dir.swap(version, map[string]string{"a.yaml": serviceYAML("web", addr)})
	}
	swapIn("..1", "10.0.0.1")
	dir.link("a.yaml")
	r := dir.start()
	r.awaitSynced(t, "web=10.0.0.1; peers []")
	swapIn("..2", "10.0.0.2")
	await(t, "web=10.0.0.2", r.servicesText)
}

func TestBrokenManifestHoldsBackFirstSync(t *testing.T) {
	dir := newTestDir(t)
	dir.write("a.yaml", serviceYAML("db", "10.0.0.4"))
	dir.write("b.yaml", "kind: [")
	r := dir.start()
	r.awaitLog(t, "The first sync waits")
	dir.write("b.yaml", serviceYAML("web", "10.0.0.1"))
	r.awaitSynced(t, "db=10.0.0.4 web=10.0.0.1; peers []")
}
