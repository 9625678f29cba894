package yamlfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	kjson "sigs.k8s.io/json"
)

// Field is one value of a document, with its path in the document.
type Field struct {
	Path  string // as in "spec.ports[1].name"
	Value json.RawMessage
	// Unknown is set if the target type has no such field. Want is set if the value does not decode, and
	// describes a valid value, such as "a list".
	Unknown bool
	Want    string

	before, after string // the JSON before and after Value that makes a whole document
}

// Fields splits the document into the largest values that decode into v's type, and the smallest values that
// do not. It overwrites v. sigs.k8s.io/json alone stops at the first fault, and its error has no list index.
// For a bad time or duration, its error does not name the field either.
func (d Document) Fields(v any) iter.Seq[Field] {
	return func(yield func(Field) bool) { Field{Value: d.json}.walk(v, yield) }
}

// Alone returns a JSON document that has only this field.
func (f Field) Alone() []byte { return slices.Concat([]byte(f.before), f.Value, []byte(f.after)) }

// walk yields f. If f does not decode, and is a mapping or list where v's type expects one, walk yields the
// parts of f instead. It returns false once yield has returned false.
func (f Field) walk(v any, yield func(Field) bool) bool {
	var mapping map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case f.decodes(v):
	case f.takes("{}", v) && json.Unmarshal(f.Value, &mapping) == nil && len(mapping) > 0:
		for _, key := range slices.Sorted(maps.Keys(mapping)) {
			quoted, _ := json.Marshal(key)
			if !f.child("."+key, "{"+string(quoted)+":", mapping[key], "}").walk(v, yield) {
				return false
			}
		}
		return true
	case f.takes("[]", v) && json.Unmarshal(f.Value, &list) == nil && len(list) > 0:
		for i, value := range list {
			if !f.child(fmt.Sprintf("[%d]", i), "[", value, "]").walk(v, yield) {
				return false
			}
		}
		return true
	}
	return yield(f)
}

func (f Field) child(step, opening string, value json.RawMessage, closing string) Field {
	return Field{Path: strings.TrimPrefix(f.Path+step, "."), Value: value, before: f.before + opening, after: closing + f.after}
}

func (f *Field) decodes(v any) bool {
	unknown, err := kjson.UnmarshalStrict(f.Alone(), v, kjson.DisallowUnknownFields)
	f.Unknown = len(unknown) > 0
	if err != nil {
		f.Want = wanted(err)
	}
	return !f.Unknown && err == nil
}

func (f Field) takes(value string, v any) bool {
	f.Value = json.RawMessage(value)
	return f.decodes(v)
}

// wanted restates a decoding error in the terms of someone who edits the file.
func wanted(err error) string {
	if _, ok := errors.AsType[*time.ParseError](err); ok {
		return "a time such as 2024-01-31T12:00:00Z"
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return fmt.Sprintf("a valid value (%.200s)", err)
	}
	switch mismatch.Type.Kind() {
	case reflect.Struct, reflect.Map:
		return "a mapping"
	case reflect.Slice:
		return "a list"
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Int32, reflect.Int64:
		return fmt.Sprintf("a %d-bit whole number", mismatch.Type.Bits())
	case reflect.Uint32:
		return "a whole number from 0 up"
	default:
		return "a number"
	}
}

// Fault describes a value that does not decode, in one line.
func (f Field) Fault() string {
	value := strings.Join(strings.Fields(fmt.Sprintf("%.1000s", f.Value)), " ")
	return printable(fmt.Sprintf("%.200s: want %s, not %.60s", cmp.Or(f.Path, "the document"), f.Want, value))
}

// printable replaces unprintable characters, so that text from a file cannot control a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}
