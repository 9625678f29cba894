package source

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func numbered(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i)
	}
	return text.String()
}

// manifestShapes gives files whose length is in proportion to n.
func manifestShapes(n int) map[string]string {
	const head = `"kind": "Service", "metadata": {"name": "web"}`
	key := strings.Repeat("k", 2*n)
	list := "[" + strings.Repeat("1,", n) + "1]"
	nested := strings.Repeat(`{"`+key[:n/40]+`": `, 60) + list + strings.Repeat("}", 60)
	return map[string]string{
		"long key over a list":         serviceYAML("web", "10.0.0.1") + "? " + key + "\n: " + list,
		"long key over a list in JSON": `{` + head + `, "` + key + `": ` + list + `}`,
		"long key and a wrong type":    `{` + head + `, "` + key + `": ` + list + `, "spec": 1}`,
		"long key in a broken map":     `{` + head + `, "spec": {"selector": {"` + key + `": ` + list + `}}}`,
		"wrong type at a list's end":   `{` + head + `, "spec": {"ports": [` + strings.Repeat("{},", n) + `1]}}`,
		"deep and wide":                serviceYAML("web", "10.0.0.1") + "a: " + nested,
		"deep and wide in JSON":        `{` + head + `, "a": ` + nested + `}`,
		"unknown fields":               serviceYAML("web", "10.0.0.1") + numbered(n, "k%d: 1\n"),
		"broken objects":               "kind: ServiceList\nitems:\n" + numbered(n, "- {metadata: {name: s%d}, spec: 1}\n"),
		"aliases":                      serviceYAML("web", "10.0.0.1") + "a: &a [1]\nb: [" + strings.Repeat("*a,", n) + "]",
		"documents":                    numbered(n/10, "---\n"+serviceYAML("s%d", "10.0.0.1")),
	}
}

func allocated(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestAllocationsGrowWithAManifestsLength(t *testing.T) {
	cost := func(text string) uint64 {
		return allocated(func() {
			_, err := decodeManifest([]byte(text), new(converter))
			must(t, err)
		})
	}
	small := manifestShapes(1000)
	large := manifestShapes(4000)
	for name := range small {
		before := cost(small[name])
		after := cost(large[name])
		if after > 6*before {
			t.Errorf("%s: four times the text allocates %d bytes, against %d", name, after, before)
		}
	}
}

func TestADenseManifestIsRefusedBeforeItIsBuilt(t *testing.T) {
	for name, text := range map[string]string{
		"flow list":  "a: [" + strings.Repeat("1,", 500_000) + "]",
		"block list": "a:\n" + strings.Repeat("- 1\n", 250_000),
		"item":       "items:\n- a: [" + strings.Repeat("1,", 500_000) + "]",
	} {
		var err error
		cost := allocated(func() { _, err = decodeManifest([]byte(text), new(converter)) })
		if !strings.Contains(fmt.Sprint(err), "more than 200000 keys and list entries") || cost > 8*uint64(len(text)) {
			t.Errorf("%s: got %v after allocating %d bytes for %d", name, err, cost, len(text))
		}
	}
}

func TestEndpointsThatAreLeftOutKeepNoMemory(t *testing.T) {
	m, err := decodeManifest([]byte(strings.Replace(sliceYAML("web", "10.1.0.1"), "}]", "}"+strings.Repeat(", {}", 1000)+"]", 1)), new(converter))
	must(t, err)
	check(t, 1, cap(m.objects[0].slice.Endpoints))
}

func BenchmarkDecodeManifest(b *testing.B) {
	for name, text := range manifestShapes(20_000) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				if _, err := decodeManifest([]byte(text), new(converter)); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
