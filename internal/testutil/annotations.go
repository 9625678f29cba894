package testutil

import (
	"os"
	"testing"

	"sigs.k8s.io/yaml"
)

// AnnotationCase is one line of cluster/source/testdata/annotations.yaml. Says is set only if the value is invalid.
type AnnotationCase struct{ Name, Value, Says string }

// AnnotationCases reads the file of AnnotationCase lines at path.
func AnnotationCases(t *testing.T, path string) (cases []AnnotationCase) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = yaml.UnmarshalStrict(text, &cases)
	}
	if err != nil || len(cases) == 0 {
		t.Fatalf("no cases in %s: %v", path, err)
	}
	return cases
}
