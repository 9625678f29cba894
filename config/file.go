package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-proxy/config/v1alpha1"

	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

// maxFileBytes is the most that a ConfigMap can hold.
const maxFileBytes = 1 << 20

// ReadFile returns what the configuration file holds now.
func (c *Config) ReadFile() ([]byte, error) { return yamlfile.Load(c.File, maxFileBytes) }

// decodeFile finds the single KubeProxyConfiguration among the documents in content, and decodes it. The path
// is only used in errors. A fault in one field is added to r, and is not returned.
func decodeFile(path string, content []byte, r *report) (*v1alpha1.KubeProxyConfiguration, error) {
	docs, err := yamlfile.Parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	var found *yamlfile.Document
	var others []string
	for i, doc := range docs {
		var meta metav1.TypeMeta
		var whole json.RawMessage // decoded by encoding/json, which matches "kind" and "apiVersion" in any letter case
		switch err := errors.Join(doc.DecodeKnown(&whole), json.Unmarshal(whole, &meta)); {
		case err != nil || meta.Kind == "":
			// The document is not a Kubernetes object, so it is ignored.
		case meta.Kind != kind:
			others = append(others, meta.Kind)
		case meta.APIVersion != apiVersion:
			return nil, fmt.Errorf("%s:%d: apiVersion is %q, want %q", path, doc.Line, meta.APIVersion, apiVersion)
		case found != nil:
			return nil, fmt.Errorf("%s:%d: a second %s starts here, and the first is at line %d; remove one of them", path, doc.Line, kind, found.Line)
		default:
			found = &docs[i]
		}
	}
	switch {
	case found == nil && len(others) > 0:
		return nil, fmt.Errorf("%s holds no %s, only %q", path, kind, others)
	case found == nil:
		return nil, fmt.Errorf("%s holds no %s; it needs the lines \"apiVersion: %s\" and \"kind: %s\"", path, kind, apiVersion, kind)
	}
	return decodeFields(*found, r)
}

// durationKey matches the path of every field that is a duration.
var durationKey = regexp.MustCompile(`^(\w+\.)?\w+(Period|Timeout)$|^logging\.flushFrequency$`)

// decodeFields decodes every valid field. It adds a warning to r for each unknown field, and a fault for each invalid
// field, unless takesDefault accepts the field. A duration may be written as the number 0.
func decodeFields(from yamlfile.Document, r *report) (*v1alpha1.KubeProxyConfiguration, error) {
	var doc, scratch v1alpha1.KubeProxyConfiguration
	for field := range from.Fields(&scratch) {
		if field.Want != "" && durationKey.MatchString(field.Path) {
			field.Want = `a duration such as "30s"`
			if string(field.Value) == "0" {
				field.Value = json.RawMessage(`"0s"`)
				field.Want = ""
			}
		}
		switch {
		case field.Unknown:
			r.warn("unknown key %.200q is ignored%s", field.Path, caseHint(field.Path))
		case field.Want == "":
			if err := json.Unmarshal(field.Alone(), &doc); err != nil {
				return nil, err
			}
		case !takesDefault(field):
			r.faults = append(r.faults, field.Fault())
		}
	}
	return &doc, nil
}

// takesDefault reports whether a field that does not decode should get its default. A field gets its default if its
// value is null or the empty string. List items and feature gates have no default.
func takesDefault(field yamlfile.Field) bool {
	value := string(field.Value)
	return (value == "null" || value == `""`) && !strings.Contains(field.Path, "[") && !strings.HasPrefix(field.Path, "featureGates.")
}

// caseHint returns a "did you mean" hint if the unknown key in path differs from a known key only by letter
// case. Otherwise it returns "".
func caseHint(path string) string {
	t := reflect.TypeFor[v1alpha1.KubeProxyConfiguration]()
	for step := range strings.SplitSeq(path, ".") {
		if t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		if t.Kind() != reflect.Struct {
			break
		}
		key, _, _ := strings.Cut(step, "[")
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == key {
				t = field.Type
			} else if strings.EqualFold(name, key) {
				return fmt.Sprintf(": did you mean %q?", name)
			}
		}
	}
	return ""
}
