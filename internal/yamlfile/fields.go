package yamlfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	kjson "sigs.k8s.io/json"
)

// Decode fills v as the API server would, matching keys by case. It returns a
// warning for each field that v does not have. A value of the wrong type is an
// *Error.
func (d Document) Decode(v any) (unknown []*Error, err error) {
	strict, err := kjson.UnmarshalStrict(d.JSON, v, kjson.DisallowUnknownFields)
	if err != nil {
		return nil, d.locate(err)
	}
	for _, err := range strict {
		if field, ok := errors.AsType[kjson.FieldError](err); ok {
			unknown = append(unknown, errorAt(d.FieldLine(field.FieldPath()), "unknown field %q", field.FieldPath()))
		}
	}
	return unknown, nil
}

// DecodeKnown is like Decode, but passes over the fields that v does not have.
func (d Document) DecodeKnown(v any) error {
	if err := kjson.UnmarshalCaseSensitivePreserveInts(d.JSON, v); err != nil {
		return d.locate(err)
	}
	return nil
}

// locate restates a decoding error in terms of the file.
func (d Document) locate(err error) *Error {
	if bad, ok := errors.AsType[*time.ParseError](err); ok {
		return errorAt(d.Line, "the object has the time %q; write it as in 2024-01-31T12:00:00Z", bad.Value)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return errorAt(d.Line, "%v", err)
	}
	path, subject := d.pathOf(mismatch), "the document"
	if path != "" {
		subject = strconv.Quote(path)
	}
	return errorAt(d.FieldLine(path), "%s must be %s, found %s", subject, describe(mismatch.Type), mismatch.Value)
}

// FieldLine returns the line of a field, given as in "spec.ports[1].name". For
// a field that the file does not spell out, it is the line of the nearest
// parent that it does.
func (d Document) FieldLine(path string) int {
	if d.lines == nil {
		return d.Line
	}
	for ; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, ok := d.lines()[joinPath(d.path, path)]; ok {
			return line
		}
	}
	return d.Line
}

// Part returns the value at path, whose JSON is raw, as a document that keeps
// its lines in the file.
func (d Document) Part(path string, raw []byte) Document {
	return Document{Line: d.FieldLine(path), JSON: raw, lines: d.lines, path: joinPath(d.path, path)}
}

var listIndex = regexp.MustCompile(`\[\d+\]`)

// pathOf adds the list indexes that the error's own path lacks. The offset in an
// error from a custom unmarshaler points elsewhere, so the two must agree.
func (d Document) pathOf(mismatch *json.UnmarshalTypeError) string {
	var found string
	// The JSON has been walked once without an error.
	_ = section{text: d.JSON}.walkJSON(func(path string, _, offset int) {
		if int64(offset) == mismatch.Offset {
			found = path
		}
	})
	if !strings.HasPrefix(listIndex.ReplaceAllString(found, ""), mismatch.Field) {
		found = ""
	}
	return cmp.Or(found, mismatch.Field)
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return "a map"
	case reflect.Slice, reflect.Array:
		return "a list"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Int32, reflect.Int64:
		return "a whole number (" + t.Kind().String() + ")"
	default:
		return "a number (" + t.Kind().String() + ")"
	}
}

func joinPath(parent, key string) string {
	if parent == "" {
		return key
	}
	return parent + "." + key
}

func indexPath(parent string, index int) string { return parent + "[" + strconv.Itoa(index) + "]" }
