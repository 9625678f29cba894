package yamlfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParse(t *testing.T) {
	for name, tc := range map[string]struct {
		text string
		want []string // line:JSON
	}{
		"empty file":              {"", nil},
		"empty documents":         {"---\n# nothing\n---\nnull\n---\na: 1\n---\n", []string{`6:{"a":1}`}},
		"several documents":       {"# head\na: 1\n--- # next\nb: 2\n...\n--- {c: 3}", []string{`2:{"a":1}`, `4:{"b":2}`, `6:{"c":3}`}},
		"directive":               {"%YAML 1.2\n---\na: 1\n", []string{`3:{"a":1}`}},
		"marker inside a string":  {"a: |\n  ---\n", []string{`1:{"a":"---\n"}`}},
		"CRLF":                    {"a: 1\r\n---\r\nb: 2\r\n", []string{`1:{"a":1}`, `3:{"b":2}`}},
		"UTF-8 marks":             {"\ufeffa: 1\n---\n\ufeffb: 2\n", []string{`1:{"a":1}`, `3:{"b":2}`}},
		"UTF-16 little-endian":    {"\xff\xfea\x00:\x00 \x001\x00", []string{`1:{"a":1}`}},
		"UTF-16 big-endian":       {"\xfe\xff\x00a\x00:\x00 \x001", []string{`1:{"a":1}`}},
		"JSON with tabs":          {"\n{\n\t\"a\": \"\\/\"\n}", []string{"2:{\n\t\"a\": \"\\/\"\n}"}},
		"concatenated JSON":       {"{\"a\":1}{\"b\":2}\n\n{\"c\":3}", []string{`1:{"a":1}`, `1:{"b":2}`, `3:{"c":3}`}},
		"JSON beside YAML":        {"{\"a\":1}\n---\nb: 2", []string{`1:{"a":1}`, `3:{"b":2}`}},
		"flow style like JSON":    {"{\"a\": 1, b: 2,}", []string{`1:{"a":1,"b":2}`}},
		"flow style":              {"{a: [1, 2,], # why\n}", []string{`1:{"a":[1,2]}`}},
		"Kubernetes scalars":      {"a: yes\nb: 010\n1: c", []string{`1:{"1":"c","a":true,"b":8}`}},
		"merge with own override": {"a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}", []string{`1:{"a":{"p":1,"q":2},"b":{"p":1,"q":3}}`}},
	} {
		t.Run(name, func(t *testing.T) {
			docs, err := Parse([]byte(tc.text))
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, doc := range docs {
				got = append(got, fmt.Sprintf("%d:%s", doc.Line, doc.json))
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestParseRefuses(t *testing.T) {
	bomb := "k0: &k0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("k%d: &k%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*k%d,", i-1), 10))
	}
	for name, tc := range map[string]struct{ text, want string }{
		"bad indentation":            {"a: 1\n---\nb:\n  c:\n    d: 1\n   e: 2\n", "line 6: did not find expected key"},
		"tab indentation":            {"a: 1\n---\nb:\n\tc: 1\n", "line 4: found character that cannot start any token; indent with spaces"},
		"Markdown fence":             {"```yaml\na: 1\n```\n", "line 1: found character that cannot start any token; remove the Markdown fence"},
		"comment over JSON":          {"// note\n{\n  \"a\": 1\n}\n", "line 3: mapping values are not allowed in this context; remove the // comment"},
		"comment over compact JSON":  {"// note\n{\"a\":1}\n", "line 1: this is text and no object; remove the // comment"},
		"no-break space":             {"a:\u00a01\nb: 2\n", "line 2: mapping values are not allowed in this context; replace the no-break space"},
		"fault on first line":        {"a: b: c\n", "line 1: mapping values are not allowed"},
		"unclosed list":              {"a: 1\nb: [1\n", "line 2: did not find expected ',' or ']'"},
		"trailing value":             {"{a: 1}\n{b: 2}\n", "line 2: did not find expected <document start>"},
		"unknown alias":              {"a: 1\nb: *c\n", "line 2: unknown anchor 'c'"},
		"template":                   {"a: 1\nb: {{ .Name }}\n", "line 2: a key is a map or a list"},
		"duplicate YAML key":         {"---\na: 1\nb: 2\na: 3\n", `line 4: key "a" is already set on line 2`},
		"duplicate JSON key":         {"{\"a\": 1,\n\"a\": 2}", `line 2: key "a" is already set on line 1`},
		"JSON without comma":         {"{\"z\": 0}\n{\n\t\"a\": 1\n\t\"b\": 2\n}", `line 4: invalid character '"'`},
		"JSON with a brace too many": {"{\"a\": 1}\n}\n", `line 2: invalid character '}'`},
		"JSON with a bad word":       {"{\"a\": [1,\n\n nope]}}", `line 3: invalid character 'o'`},
		"JSON with two commas":       {"{\"items\": [1,,\n2]", `line 1: invalid character ','`},
		"a long List twice":          {strings.Repeat("items:\n- 1\n", maxEntries), "line 1: the document that starts here has more than 200000 keys"},
		"JSON cut short":             {"{\n\"a\": [1,\n", "line 2: the JSON ends too early"},
		"not text":                   {"a: 1\nb: \xff\n", "line 2: holds bytes that are not text"},
		"deep YAML":                  {"a: " + strings.Repeat("[", 64) + strings.Repeat("]", 64), "line 1: nested more than 64"},
		"very deep YAML":             {"a: " + strings.Repeat("[", 20000), "line 1: nested more than 64"},
		"deep JSON":                  {strings.Repeat(`{"a":`, 65) + "1" + strings.Repeat("}", 65), "line 1: nested more than 64"},
		"very deep JSON":             {strings.Repeat(`{"a":`, 20000), "line 1: nested more than 64"},
		"alias of itself":            {"a: &a [*a]", "line 1: nested more than 64"},
		"long YAML list":             {"a: 1\n---\na:\n" + strings.Repeat("- 1\n", maxEntries), "line 2: the document that starts here has more than 200000 keys"},
		"long JSON list":             {"{\"items\": [{},\n[" + strings.Repeat("1,", maxEntries) + "1]]}", "line 2: the document that starts here has more than 200000 keys"},
		"many YAML items":            {"items:\n" + strings.Repeat("- 1\n", maxDocuments+2), "line 200002: more than 200000 documents and items"},
		"many JSON items":            {`{"items": [` + strings.Repeat("1,", maxDocuments) + "1]}", "line 1: more than 200000 documents and items"},
		"item out of line":           {"items:\n" + strings.Repeat("  - 1 #"+strings.Repeat(",", maxEntries/2)+"\n", 2) + "- 2\n", "line 4: did not find expected <document start>"},
		"alias across items":         {"items:\n- &a 1\n- *a\n" + strings.Repeat("- [1, 2]\n", maxEntries/2), "line 3: unknown anchor 'a' referenced; in a List this long"},
		"alias bomb":                 {bomb, "line 6: aliases expand to more than 8 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := Parse([]byte(tc.text)); err == nil || !strings.HasPrefix(err.Error(), tc.want) {
				t.Errorf("got %v, want %s", err, tc.want)
			}
		})
	}
}

func TestDecodeNamesLines(t *testing.T) {
	for name, tc := range map[string]struct{ text, want string }{
		"YAML type error":    {"---\nports:\n- port: 1\n- port: http\n", `[] line 4: ports[1].port: want a 32-bit whole number, not "http"`},
		"JSON type error":    {"{\"ports\": [\n{\"port\": 1},\n{\"port\": {}}]}", `[] line 3: ports[1].port: want a 32-bit whole number, not {}`},
		"map for a list":     {"\nports:\n  port: 1\n", `[] line 2: ports: want a list, not {"port":1}`},
		"not a map":          {"\nwords", `[] line 2: the document: want a mapping, not "words"`},
		"control characters": {`ports: "a\x9b"`, "[] line 1: ports: want a list, not \"a\ufffd\""},
		"unknown field":      {"ports:\n- port: 1\n  prot: 2\n", `[line 3: unknown field "ports[0].prot"] <nil>`},
		"case is not folded": {"\nPorts: []\n", `[line 2: unknown field "Ports"] <nil>`},
	} {
		t.Run(name, func(t *testing.T) {
			docs, err := Parse([]byte(tc.text))
			if err != nil {
				t.Fatal(err)
			}
			var into struct {
				Ports []struct {
					Port int32 `json:"port"`
				} `json:"ports"`
			}
			unknown, err := docs[0].Decode(&into)
			if got := fmt.Sprint(unknown, err); got != tc.want {
				t.Errorf("got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestItemsAreTheSameInEveryFormOfList(t *testing.T) {
	const (
		block    = "kind: List\nitems: # all\n- a: |\n    - x\n\n# next\n-\n  a: z\n  b.c: 1\nz: 1\n"
		indented = "kind: List\nitems:\n  - a: |\n      - x\n\n\n  -\n    a: z\n    b.c: 1\nz: 1\n"
		asJSON   = "{\"kind\": \"List\",\n\"items\": [\n\t{\"a\": \"- x\\n\"}\n\n,\n\n\n{\"a\": \"z\",\n\"b.c\": 1}],\n\"z\": 1}"
		want     = `[line 10: unknown field "z"] 3:"- x\n"[] 8:"z"[line 9: unknown field "b.c"]`
	)
	// Each item stays under the limit, and the two together do not.
	long := strings.NewReplacer("a: |", "a: | #"+strings.Repeat(",", maxEntries/2), "a: z", "a: z #"+strings.Repeat(",", maxEntries/2)).Replace
	for name, text := range map[string]string{"block": block, "long": long(block), "indented": indented, "long and indented": long(indented), "JSON": asJSON} {
		t.Run(name, func(t *testing.T) {
			docs, err := Parse([]byte(text))
			if err != nil {
				t.Fatal(err)
			}
			var list struct {
				Kind  string          `json:"kind"`
				Items json.RawMessage `json:"items"`
			}
			unknown, listErr := docs[0].Decode(&list)
			items, err := docs[0].Items()
			got := fmt.Sprint(unknown)
			for _, item := range items {
				var into struct {
					A string `json:"a"`
				}
				unknown, itemErr := item.Decode(&into)
				got += fmt.Sprintf(" %d:%q%v", item.Line, into.A, unknown)
				err = errors.Join(err, itemErr)
			}
			if err := errors.Join(err, listErr); got != want || err != nil {
				t.Errorf("got %s, %v; want %s", got, err, want)
			}
		})
	}
}

func TestLoadLimitsSize(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.yaml")
	if err := os.WriteFile(path, []byte("a: 1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if data, err := Load(path, 5); err != nil || len(data) != 5 {
		t.Errorf("at the limit: got %d bytes, %v", len(data), err)
	}
	if _, err := Load(path, 4); fmt.Sprint(err) != path+": larger than the limit of 4 bytes" {
		t.Errorf("past the limit: got %v", err)
	}
}
