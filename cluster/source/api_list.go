package source

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"reflect"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/json"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// Kubernetes sends protobuf as a magic prefix, followed by a runtime.Unknown that wraps the object (see
// runtime/serializer/protobuf in apimachinery). All list types use the same field numbers.
const (
	protobufMagic                  = "k8s\x00"
	fieldRaw      protowire.Number = 2 // of runtime.Unknown
	fieldListMeta protowire.Number = 1
	fieldItems    protowire.Number = 2
)

// compact is one API object, reduced to the fields that the proxy uses. client-go's reflector holds this form, instead
// of the much larger API object, while the rest of the list arrives.
type compact[V any] struct {
	name  cluster.Name
	value *V
}

func (c *compact[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject has nothing to copy, since compact values are never modified.
func (c *compact[V]) DeepCopyObject() runtime.Object { return c }

// decodeList decodes the answer to a list request. The reflector sends such a request when the server cannot
// stream a list. The whole answer would set the proxy's peak memory, so each item of a protobuf list is read,
// decoded and converted on its own. A JSON list is read whole.
func (w *watcher[O, V]) decodeList(body io.Reader) (runtime.Object, error) {
	list := &metav1.List{}
	in := bufio.NewReaderSize(body, 32<<10)
	magic, err := in.Peek(len(protobufMagic))
	switch {
	case err != nil:
	case string(magic) == protobufMagic:
		_, _ = in.Discard(len(magic)) // the bytes are in the buffer
		err = w.decodeProtobufList(&fieldReader{in: in}, list)
	default:
		err = w.decodeJSONList(in, list)
	}
	if err != nil {
		return nil, fmt.Errorf("decode the list of %s: %w", w.resource, err)
	}
	// An answer with no content must not count as an empty list, because that would delete every Service.
	if list.ResourceVersion == "" {
		return nil, fmt.Errorf("the list of %s has no resource version", w.resource)
	}
	return list, nil
}

func (w *watcher[O, V]) decodeProtobufList(envelope *fieldReader, list *metav1.List) error {
	obj := w.newObject()
	listField := func(number protowire.Number, size int64) error {
		data, err := envelope.content(size)
		if err != nil {
			return err
		}
		switch number {
		case fieldListMeta:
			return list.ListMeta.Unmarshal(data)
		case fieldItems:
			if w.reuse != nil {
				w.reuse(obj)
			} else {
				obj = w.newObject()
			}
			if err := obj.Unmarshal(data); err != nil {
				return err
			}
			list.Items = append(list.Items, runtime.RawExtension{Object: w.compactObject(obj)})
		}
		return nil
	}
	return envelope.each(untilEOF, func(number protowire.Number, size int64) error {
		if number == fieldRaw {
			return envelope.each(size, listField)
		}
		_, err := envelope.content(size)
		return err
	})
}

func (w *watcher[O, V]) decodeJSONList(body io.Reader, list *metav1.List) error {
	var whole struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []O             `json:"items"`
	}
	if err := json.NewDecoderCaseSensitivePreserveInts(body).Decode(&whole); err != nil {
		return err
	}
	list.ListMeta = whole.Metadata
	for _, obj := range whole.Items {
		if reflect.ValueOf(obj).IsNil() {
			return errors.New("an item is null")
		}
		list.Items = append(list.Items, runtime.RawExtension{Object: w.compactObject(obj)})
	}
	return nil
}
