package rig

import (
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"
)

// YAML returns the objects as a file of several documents.
func (s *Scenario) YAML(objects ...Object) string {
	s.t.Helper()
	var documents []string
	for _, object := range objects {
		text, err := yaml.Marshal(object)
		s.check(err)
		documents = append(documents, string(text))
	}
	return strings.Join(documents, "---\n")
}

// WriteFile replaces a file in one step, and returns its path.
func (s *Scenario) WriteFile(dir, name, content string) string {
	s.t.Helper()
	path := filepath.Join(dir, name)
	s.check(replaceFile(path, []byte(content)))
	return path
}

func replaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), ".draft")
	if err := os.WriteFile(draft, content, 0o644); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
