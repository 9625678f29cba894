package main

import (
	"strings"
	"testing"
)

// readWith reads good parameters, of which one has this value.
func readWith(name, value string) (parameters, error) {
	environment := map[string]string{
		"VERSION": "v1.2.3", "REGISTRY": "registry.example.com/team", "DOWNLOAD_URL": "https://example.com/files", "DOCS_URL": "https://example.com/tree",
	}
	environment[name] = value
	return readParameters(func(name string) string { return environment[name] })
}

func TestSpellingsOfTheSameParameters(t *testing.T) {
	want := parameters{"v1.2.3", "registry.example.com/team", "https://example.com/files", "https://example.com/tree"}
	for name, value := range map[string]string{
		"VERSION": "1.2.3", "REGISTRY": "registry.example.com/team/", "DOWNLOAD_URL": "https://example.com/files/", "DOCS_URL": "https://example.com/tree/",
	} {
		if got, err := readWith(name, value); got != want || err != nil {
			t.Errorf("%s=%s: got %+v, %v", name, value, got, err)
		}
	}
}

func TestGoodParameters(t *testing.T) {
	for name, values := range map[string][]string{
		"VERSION":      {"v0.0.0", "v10.20.30", "v1.2.3-rc.1", "v1.2.3-0a.0.x-y"},
		"REGISTRY":     {"localhost", "localhost:5000", "mirror:5000/a", "192.0.2.1:5000", "example.com/a/b_c-d.e"},
		"DOWNLOAD_URL": {"http://127.0.0.1:8080", "https://example.com/Team/a%20b/v1.2.3"},
		"DOCS_URL":     {""},
	} {
		for _, value := range values {
			if _, err := readWith(name, value); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestBadParametersAreRefusedByName(t *testing.T) {
	for name, values := range map[string][]string{
		"VERSION":      {"", "v1.2", "latest", "88fe8a1", "v01.2.3", "v1.2.3-01", "v1.2.3+build", "v1.2.3 ", "vv1.2.3", "v1.2.3-a/b", "v1.2.3-" + strings.Repeat("a", 122)},
		"REGISTRY":     {"", "team", "team/a", "https://example.com", "example.com/Team", "example.com/a:v1", "example.com//a"},
		"DOWNLOAD_URL": {"", "example.com", "https://", "ftp://example.com", "https://example.com/a b", "https://example.com/?a=b", "https://me:pw@example.com"},
		"DOCS_URL":     {"docs", "/", "https://example.com/#a", "https://example.com/{{a}}"},
	} {
		for _, value := range values {
			_, err := readWith(name, value)
			if err == nil || !strings.HasPrefix(err.Error(), name+" is ") || strings.Contains(err.Error(), "\n") {
				t.Errorf("%s=%q: got %v, want one line about %s", name, value, err, name)
			}
		}
	}
}
