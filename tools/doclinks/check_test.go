package doclinks

import (
	"os"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func TestTheRepositoryHasNoBrokenLink(t *testing.T) {
	root := os.DirFS("../..")
	if _, err := os.Stat("../../" + indexPage); err != nil {
		t.Fatalf("find the root of the repository: %v", err)
	}
	faults, err := Check(root)
	if err != nil {
		t.Fatal(err)
	}
	for _, fault := range faults {
		t.Error(fault)
	}
}

func TestCheck(t *testing.T) {
	const noGone = "docs/gone.md does not exist"
	const noAnchor = "docs/guide.md has no heading with the anchor #gone"
	// Each case adds one file to a repository that has no fault, or replaces one.
	cases := []struct {
		name, file, text string
		want             []string
	}{
		{name: "links that work", file: "deploy/README.md",
			text: "# Top\n[a](../docs/guide.md#first-steps) [b](#top) [c](../docs/) [d](/docs/guide.md \"title\")\n" +
				"![e](../docs/a%20picture.svg) [f](<../docs/a picture.svg>) [g](https://example.com/gone.md#gone)"},
		{name: "a broken link", file: "NOTES.md", text: "one\n\nsee [the\nguide](docs/gone.md)",
			want: []string{"NOTES.md:4: docs/gone.md: " + noGone}},
		{name: "a broken anchor", file: "NOTES.md", text: "[a](docs/guide.md#gone)",
			want: []string{"NOTES.md:1: docs/guide.md#gone: " + noAnchor}},
		{name: "a broken anchor on the same page", file: "docs/guide.md", text: "# Guide\n[a](#gone)",
			want: []string{"docs/guide.md:2: #gone: " + noAnchor}},
		{name: "a broken image inside a link", file: "NOTES.md", text: "[![a](gone.svg)](README.md)",
			want: []string{"NOTES.md:1: gone.svg: gone.svg does not exist"}},
		{name: "a broken reference and a broken HTML image", file: "NOTES.md", text: "[a]: docs/gone.md\n<img alt=\"b\" src=\"gone.svg\">",
			want: []string{"NOTES.md:1: docs/gone.md: " + noGone, "NOTES.md:2: gone.svg: gone.svg does not exist"}},
		{name: "a link from the wrong folder", file: "deploy/README.md", text: "[a](docs/guide.md)",
			want: []string{"deploy/README.md:1: docs/guide.md: deploy/docs/guide.md does not exist"}},
		{name: "a link out of the repository", file: "NOTES.md", text: "[a](../README.md)",
			want: []string{"NOTES.md:1: ../README.md: ../README.md does not exist"}},
		{name: "code and comments hold no links", file: "NOTES.md",
			text: "````\n```\n[a](a.md)\n````\n`[b](b.md)` <!--\n[c](c.md) -->\n[`d`](docs/gone.md)",
			want: []string{"NOTES.md:7: docs/gone.md: " + noGone}},
		{name: "a comment in a code block is no heading", file: "docs/guide.md", text: "```sh\r\n# gone\r\n```\r\n[a](#gone)\r\n",
			want: []string{"docs/guide.md:4: #gone: " + noAnchor}},
		{name: "repeated headings and HTML anchors", file: "NOTES.md", text: "## A\n### A\n<a id=\"b\"></a>\n[a](#a-1) [b](#b) [c](#a-2)",
			want: []string{"NOTES.md:4: #a-2: NOTES.md has no heading with the anchor #a-2"}},
		{name: "mentions in Go", file: "cmd/main.go", text: "// See docs/guide.md#first-steps.\n// See docs/gone.md.",
			want: []string{"cmd/main.go:2: docs/gone.md: " + noGone}},
		{name: "a mention in YAML", file: "deploy/alerts.yaml", text: "runbook: docs/guide.md#gone",
			want: []string{"deploy/alerts.yaml:1: docs/guide.md#gone: " + noAnchor}},
		{name: "a mention in JSON", file: "deploy/dashboard.json", text: `{"url": "docs/gone.md"}`,
			want: []string{"deploy/dashboard.json:1: docs/gone.md: " + noGone}},
		{name: "what make writes is not checked", file: "dist/README.md", text: "[a](gone.md)"},
		{name: "a link outside the index does not list a page", file: "README.md",
			text: "[a](docs/guide.md)\n## Documentation\n## Licence\n[a](docs/guide.md)",
			want: []string{"docs/guide.md: the index at README.md#documentation has no link to this page"}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			root := fstest.MapFS{
				"README.md":          {Data: []byte("## Documentation\n### Operators\n[Guide](docs/guide.md)")},
				"docs/guide.md":      {Data: []byte("# Guide\n## First steps")},
				"docs/a picture.svg": {},
			}
			root[c.file] = &fstest.MapFile{Data: []byte(c.text)}
			got, err := Check(root)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("faults (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSlug(t *testing.T) {
	for heading, want := range map[string]string{
		"1. Check": "1-check",
		"Differences from kube-proxy's IPVS mode": "differences-from-kube-proxys-ipvs-mode",
		"`--cleanup` and `nf_conntrack`":          "--cleanup-and-nf_conntrack",
		"`ipvs-proxy/weights`":                    "ipvs-proxyweights",
		"TCP & UDP":                               "tcp--udp",
		"See [the **guide**](guide.md)":           "see-the-guide",
		"Größe":                                   "größe",
	} {
		if got := slug(heading); got != want {
			t.Errorf("slug(%q) = %q, want %q", heading, got, want)
		}
	}
}
