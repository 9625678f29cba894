package yamlfile

import (
	"errors"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
)

// Decode fills v as the API server would, matching keys by case. It returns a
// warning for each field that v does not have. A value of the wrong type is an
// *Error.
func (d Document) Decode(v any) (unknown []*Error, err error) {
	strict, err := kjson.UnmarshalStrict(d.json, v, kjson.DisallowUnknownFields)
	if len(strict) > 0 {
		d.node = d.tree()
	}
	for _, err := range strict {
		if field, ok := errors.AsType[kjson.FieldError](err); ok {
			unknown = append(unknown, Errorf(d.fieldLine(field.FieldPath()), "unknown field %.200q", field.FieldPath()))
		}
	}
	return unknown, d.locate(err, v)
}

// DecodeKnown is like Decode, but passes over the fields that v does not have.
func (d Document) DecodeKnown(v any) error {
	return d.locate(kjson.UnmarshalCaseSensitivePreserveInts(d.json, v), v)
}

// locate finds the field and the line of an error from decoding into v.
func (d Document) locate(err error, v any) error {
	if err == nil {
		return nil
	}
	for field := range d.Fields(v) {
		if field.Want != "" {
			return Errorf(d.fieldLine(field.Path), "%s", field.Fault())
		}
	}
	return Errorf(d.Line, "%v", err)
}

// tree returns the document's syntax tree, or an empty one if that is not to be
// had. JSON is YAML too, but for rare forms such as a very long key.
func (d Document) tree() *yamlv3.Node {
	if d.node != nil {
		return d.node
	}
	var root yamlv3.Node
	if d.source.entries() > maxEntries || yamlv3.Unmarshal(d.source.text, &root) != nil || len(root.Content) == 0 {
		return new(yamlv3.Node)
	}
	return root.Content[0]
}

// fieldLine returns the line of a field, given as in "spec.ports[1].name". For one
// that the file does not spell out, it is the line of the nearest parent that it does.
func (d Document) fieldLine(path string) int {
	line := d.Line
	for node := d.tree(); path != ""; {
		var named *yamlv3.Node
		named, node, path = child(node, strings.TrimPrefix(path, "."))
		if node == nil {
			break
		}
		line = d.source.lineOf(named)
	}
	return line
}

// child follows the first step of path. Named is the key, or in a list the value itself.
func child(node *yamlv3.Node, path string) (named, value *yamlv3.Node, rest string) {
	if node.Kind == yamlv3.SequenceNode {
		number, rest, _ := strings.Cut(strings.TrimPrefix(path, "["), "]")
		if i, err := strconv.ParseUint(number, 10, 31); err == nil && int(i) < len(node.Content) {
			return node.Content[i], node.Content[i], rest
		}
		return nil, nil, ""
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		// A key may hold dots, so the longest that fits is taken.
		after, ok := strings.CutPrefix(path, node.Content[i].Value)
		if ok && (after == "" || after[0] == '.' || after[0] == '[') && (named == nil || len(after) < len(rest)) {
			named = node.Content[i]
			value = node.Content[i+1]
			rest = after
		}
	}
	return named, value, rest
}
