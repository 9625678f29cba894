package source

import (
	"bytes"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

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
// stream a list. Decoding the whole list at once would set the proxy's peak memory, so each item of a protobuf
// list is decoded and converted on its own. A JSON list is decoded whole.
func (w *watcher[O, V]) decodeList(result rest.Result) (runtime.Object, error) {
	body, err := result.Raw()
	envelope, isProtobuf := bytes.CutPrefix(body, []byte(protobufMagic))
	if err != nil || !isProtobuf {
		return result.Get()
	}
	list := &metav1.List{}
	obj := w.newObject()
	listField := func(number protowire.Number, data []byte) error {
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
	err = eachField(envelope, func(number protowire.Number, data []byte) error {
		if number != fieldRaw {
			return nil
		}
		return eachField(data, listField)
	})
	if err != nil {
		return nil, fmt.Errorf("decode the list of %s: %w", w.resource, err)
	}
	// An answer with no content must not count as an empty list, because that would delete every Service.
	if list.ResourceVersion == "" {
		return nil, fmt.Errorf("the list of %s has no resource version", w.resource)
	}
	return list, nil
}

// eachField visits the length-delimited fields of a protobuf message, without copying them.
func eachField(message []byte, visit func(protowire.Number, []byte) error) error {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return protowire.ParseError(size)
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(message)
			data, _ := protowire.ConsumeBytes(message[tagSize:])
			if err := visit(number, data); err != nil {
				return err
			}
		}
		message = message[size:]
	}
	return nil
}
