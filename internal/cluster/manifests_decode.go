package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const (
	kindService = "Service"
	kindSlice   = "EndpointSlice"
	kindNode    = "Node"
)

// apiVersions has the kinds that are read.
var apiVersions = map[string]string{
	kindService: corev1.SchemeGroupVersion.String(),
	kindSlice:   discoveryv1.SchemeGroupVersion.String(),
	kindNode:    corev1.SchemeGroupVersion.String(),
}

// kindForm matches every kind that an API server could know.
var kindForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9-]*$`)

// manifest is the content of one file, in its order.
type manifest struct {
	services []declared[Service]
	slices   []declared[Slice]
	nodes    []declared[Node]
	warnings []*yamlfile.Error
	broken   []brokenObject
}

// brokenObject is an object that has a name, but does not decode.
type brokenObject struct {
	kind string
	name Name
	err  error
}

// inherit adds the versions that last has of the objects that are broken here.
func (m *manifest) inherit(last *manifest) {
	for _, b := range m.broken {
		switch b.kind {
		case kindService:
			m.services = inherit(m.services, last.services, b.name)
		case kindSlice:
			m.slices = inherit(m.slices, last.slices, b.name)
		case kindNode:
			m.nodes = inherit(m.nodes, last.nodes, b.name)
		}
	}
}

func inherit[V any](now, last []declared[V], name Name) []declared[V] {
	named := func(d declared[V]) bool { return d.name == name }
	if slices.ContainsFunc(now, named) {
		return now
	}
	for _, d := range slices.Backward(last) {
		if named(d) {
			return append(now, d)
		}
	}
	return now
}

// declared is an object and its place in a file.
type declared[V any] struct {
	name  Name
	line  int
	value *V
}

type manifestDecoder struct {
	manifest
	convert *converter
}

func decodeManifest(data []byte, convert *converter) (*manifest, error) {
	docs, err := yamlfile.Parse(data)
	if err != nil {
		return nil, err
	}
	d := manifestDecoder{convert: convert}
	for _, doc := range docs {
		if err := d.document(doc, metav1.TypeMeta{}); err != nil {
			return nil, err
		}
	}
	return &d.manifest, nil
}

// document takes in an object or a list. The items of a typed list, such as a
// ServiceList, may leave out their type; implied has it.
func (d *manifestDecoder) document(doc yamlfile.Document, implied metav1.TypeMeta) error {
	var head struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Metadata   json.RawMessage `json:"metadata"`
	}
	if err := doc.DecodeKnown(&head); err != nil {
		return err
	}
	kind, version := cmp.Or(head.Kind, implied.Kind), cmp.Or(head.APIVersion, implied.APIVersion)
	itemKind, isList := strings.CutSuffix(kind, "List")
	switch {
	case kind == "" && head.Metadata != nil:
		return &yamlfile.Error{Line: doc.Line, Message: "the object has no kind"}
	case kind == "":
		d.warnf(doc, "ignoring a document that has no kind")
	case kind == "List":
		return d.list(doc, metav1.TypeMeta{})
	case !kindForm.MatchString(kind), strings.EqualFold(kind, "List"):
		d.warnf(doc, "ignoring kind %+q, which is misspelt; the kinds read are Service, EndpointSlice, Node and List", kind)
	case !d.isRead(doc, itemKind, version):
	case isList:
		return d.list(doc, metav1.TypeMeta{Kind: itemKind, APIVersion: version})
	default:
		return d.object(doc, kind)
	}
	return nil
}

// isRead reports whether a type is one of ours, and warns of near misses. A
// kind of the same name in another API group is not one.
func (d *manifestDecoder) isRead(doc yamlfile.Document, kind, version string) bool {
	group, _, grouped := strings.Cut(version, "/")
	if grouped && group != discoveryv1.GroupName {
		return false
	}
	for ourKind, ourVersion := range apiVersions {
		if kind == ourKind && cmp.Or(version, ourVersion) == ourVersion {
			return true
		}
		if strings.EqualFold(kind, ourKind) {
			d.warnf(doc, "ignoring kind %q of apiVersion %q; write %s and %s", kind, version, ourKind, ourVersion)
		}
	}
	if kind == "Endpoints" {
		d.warnf(doc, "ignoring an Endpoints object; write an EndpointSlice")
	}
	return false
}

func (d *manifestDecoder) list(doc yamlfile.Document, implied metav1.TypeMeta) error {
	var list struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        json.RawMessage   `json:"metadata"`
		Items           []json.RawMessage `json:"items"`
	}
	if err := d.decode(doc, &list); err != nil {
		return err
	}
	for i, item := range list.Items {
		if err := d.document(doc.Part(fmt.Sprintf("items[%d]", i), item), implied); err != nil {
			return err
		}
	}
	return nil
}

func (d *manifestDecoder) object(doc yamlfile.Document, kind string) error {
	var obj object
	switch kind {
	case kindService:
		obj = &corev1.Service{}
	case kindSlice:
		obj = &discoveryv1.EndpointSlice{}
	default:
		obj = &corev1.Node{}
	}
	if err := d.decode(doc, obj); err != nil {
		return d.skip(doc, kind, err)
	}
	if obj.GetName() == "" {
		return &yamlfile.Error{Line: doc.Line, Message: "the " + kind + " has no metadata.name"}
	}
	obj.SetNamespace(cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault))

	switch obj := obj.(type) {
	case *corev1.Service:
		d.services = append(d.services, declared[Service]{nameOf(obj), doc.Line, d.convert.service(obj)})
	case *discoveryv1.EndpointSlice:
		if slice := d.convert.slice(obj); slice != nil {
			d.slices = append(d.slices, declared[Slice]{nameOf(obj), doc.Line, slice})
		} else if obj.AddressType != discoveryv1.AddressTypeFQDN {
			d.warnf(doc, "ignoring EndpointSlice %q, which lacks the label %s", obj.Name, discoveryv1.LabelServiceName)
		}
	case *corev1.Node:
		d.nodes = append(d.nodes, declared[Node]{nodeKey(obj.Name), doc.Line, convertNode(obj)})
	}
	return nil
}

// nodeKey is lower-case, as is the name that this node goes by.
func nodeKey(name string) Name { return Name{Name: strings.ToLower(name)} }

// skip sets aside an object that does not decode. Without its name there is no
// telling which last version to keep, so the fault is then the whole file's.
func (d *manifestDecoder) skip(doc yamlfile.Document, kind string, fault error) error {
	var head struct {
		Metadata struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"metadata"`
	}
	if doc.DecodeKnown(&head) != nil || head.Metadata.Name == "" {
		return fault
	}
	name := Name{Namespace: cmp.Or(head.Metadata.Namespace, metav1.NamespaceDefault), Name: head.Metadata.Name}
	if kind == kindNode {
		name = nodeKey(name.Name)
	}
	d.broken = append(d.broken, brokenObject{kind: kind, name: name, err: fault})
	return nil
}

func (d *manifestDecoder) decode(doc yamlfile.Document, into any) error {
	unknown, err := doc.Decode(into)
	d.warnings = append(d.warnings, unknown...)
	return err
}

func (d *manifestDecoder) warnf(doc yamlfile.Document, format string, args ...any) {
	d.warnings = append(d.warnings, &yamlfile.Error{Line: doc.Line, Message: fmt.Sprintf(format, args...)})
}
