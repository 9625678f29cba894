package manifests

import (
	"cmp"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	logsapi "k8s.io/component-base/logs/api/v1"
)

// A schema is the part of JSON Schema that the chart uses.
type schema struct {
	Draft      string             `json:"$schema,omitempty"`
	Comment    string             `json:"$comment,omitempty"`
	Type       []string           `json:"type,omitempty"`
	Enum       []string           `json:"enum,omitempty"`
	Pattern    string             `json:"pattern,omitempty"`
	Minimum    json.Number        `json:"minimum,omitempty"`
	Maximum    json.Number        `json:"maximum,omitempty"`
	Items      *schema            `json:"items,omitempty"`
	Required   []string           `json:"required,omitempty"`
	Properties map[string]*schema `json:"properties,omitempty"`
	// PropertyNames is the schema of a map's keys.
	PropertyNames *schema `json:"propertyNames,omitempty"`
	// Not is a schema that the value must not match.
	Not *schema `json:"not,omitempty"`
	// Additional is false for a struct, and the elements' schema for a map.
	Additional json.RawMessage `json:"additionalProperties,omitempty"`
}

func valuesSchema(t *testing.T) string {
	s := schemaOf(t, reflect.TypeFor[values](), "")
	s.Draft = "http://json-schema.org/draft-07/schema#"
	s.Comment = "Generated from e2e/cluster/manifests/values_test.go and forms_test.go."
	text, err := json.MarshalIndent(s, "", "  ")
	must(t, err)
	return typeList.ReplaceAllStringFunc(string(text), func(list string) string { return strings.Join(strings.Fields(list), " ") }) + "\n"
}

// typeList matches the lists that are short enough for one line.
var typeList = regexp.MustCompile(`"(type|enum|required)": \[[^]]*\]`)

// encodings has the JSON types of the Go types that encode themselves.
var encodings = map[reflect.Type][]string{
	reflect.TypeFor[json.RawMessage]():            {"object"},
	reflect.TypeFor[metav1.Duration]():            {"string"},
	reflect.TypeFor[intstr.IntOrString]():         {"string", "integer"},
	reflect.TypeFor[logsapi.TimeOrMetaDuration](): {"string", "integer"},
	reflect.TypeFor[resource.Quantity]():          {"string", "number"},
	reflect.TypeFor[resource.QuantityValue]():     {"string", "number"},
}

// schemaOf returns the schema of the value that has this Go type and this path.
func schemaOf(t *testing.T, typ reflect.Type, path string) *schema {
	s := schemaOfType(t, typ, path)
	narrow(s, typ, path)
	return s
}

func schemaOfType(t *testing.T, typ reflect.Type, path string) *schema {
	if types, found := encodings[typ]; found {
		return &schema{Type: slices.Clone(types)}
	}
	switch zero := reflect.Zero(typ); {
	case typ.Kind() == reflect.Bool:
		return &schema{Type: []string{"boolean"}}
	case typ.Kind() == reflect.String:
		return &schema{Type: []string{"string"}}
	case zero.CanInt(), zero.CanUint():
		return &schema{Type: []string{"integer"}}
	case zero.CanFloat():
		return &schema{Type: []string{"number"}}
	case typ.Kind() == reflect.Pointer:
		s := schemaOf(t, typ.Elem(), path)
		s.Type = append(s.Type, "null")
		return s
	case typ.Kind() == reflect.Slice:
		return &schema{Type: []string{"array", "null"}, Items: schemaOf(t, typ.Elem(), path+".[]")}
	case typ.Kind() == reflect.Map:
		elements, err := json.Marshal(schemaOf(t, typ.Elem(), path+".*"))
		must(t, err)
		return &schema{Type: []string{"object", "null"}, Additional: elements}
	case typ.Kind() == reflect.Struct:
		return structSchema(t, typ, path)
	}
	t.Fatalf("no schema for %v", typ)
	return nil
}

func structSchema(t *testing.T, typ reflect.Type, path string) *schema {
	s := &schema{Type: []string{"object"}, Properties: map[string]*schema{}, Additional: json.RawMessage("false")}
	for _, field := range reflect.VisibleFields(typ) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			continue // it is embedded, and its fields follow
		}
		property := schemaOf(t, field.Type, path+"."+name)
		property.Pattern = cmp.Or(field.Tag.Get("pattern"), property.Pattern)
		property.Minimum = cmp.Or(json.Number(field.Tag.Get("minimum")), property.Minimum)
		property.Maximum = cmp.Or(json.Number(field.Tag.Get("maximum")), property.Maximum)
		if enum, found := field.Tag.Lookup("enum"); found {
			property.Enum = strings.Split(enum, ",")
		}
		if field.Tag.Get("required") != "" {
			s.Required = append(s.Required, name)
		}
		s.Properties[name] = property
	}
	return s
}
