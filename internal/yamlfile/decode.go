package yamlfile

import (
	"errors"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	kjson "sigs.k8s.io/json"
)

// Decode fills v as the API server would, so keys are case-sensitive. It returns a warning for each field that
// v does not have. For a value of the wrong type, it returns an *Error.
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

// DecodeKnown is like Decode, but silently ignores the fields that v does not have.
func (d Document) DecodeKnown(v any) error {
	return d.locate(kjson.UnmarshalCaseSensitivePreserveInts(d.json, v), v)
}

// locate turns an error from decoding into v into an *Error that names the field and its line. It returns nil
// for nil.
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

// tree returns the document's syntax tree. It parses JSON as YAML too. The tree is empty if the text has more than
// maxEntries entries, or is one of the rare JSON forms that YAML rejects, such as a very long key.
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

// fieldLine returns the line of the field at path, such as "spec.ports[1].name". If the file does not spell
// the field out, as behind an alias, the result is the line of the field's nearest parent.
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

// child looks up the first key or index of path in node. It returns the value there and the rest of path. The
// result named is the node that gives the line: the key in a mapping, or the value in a list. Both nodes are
// nil if there is no such child.
func child(node *yamlv3.Node, path string) (named, value *yamlv3.Node, rest string) {
	if node.Kind == yamlv3.SequenceNode {
		number, rest, _ := strings.Cut(strings.TrimPrefix(path, "["), "]")
		if i, err := strconv.ParseUint(number, 10, 31); err == nil && int(i) < len(node.Content) {
			return node.Content[i], node.Content[i], rest
		}
		return nil, nil, ""
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		// A key may contain dots, so use the longest key that matches.
		after, ok := strings.CutPrefix(path, node.Content[i].Value)
		if ok && (after == "" || after[0] == '.' || after[0] == '[') && (named == nil || len(after) < len(rest)) {
			named = node.Content[i]
			value = node.Content[i+1]
			rest = after
		}
	}
	return named, value, rest
}
