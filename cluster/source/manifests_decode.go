package source

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const (
	kindService = "Service"
	kindSlice   = "EndpointSlice"
	kindNode    = "Node"
)

// apiVersions maps each kind that the proxy reads to its apiVersion.
var apiVersions = map[string]string{
	kindService: corev1.SchemeGroupVersion.String(),
	kindSlice:   discoveryv1.SchemeGroupVersion.String(),
	kindNode:    corev1.SchemeGroupVersion.String(),
}

// kindForm matches every kind that an API server could know.
var kindForm = regexp.MustCompile(`^[A-Z][A-Za-z0-9-]*$`)

// otherCoreKinds are the kinds of apiVersion v1 that a manifest may hold and that the proxy ignores. Nobody
// can add a custom kind to v1, so any other unknown kind in v1 is a typing mistake.
var otherCoreKinds = []string{
	"Binding", "ComponentStatus", "Config", "ConfigMap", "Endpoints", "Event", "LimitRange", "Namespace", "PersistentVolume",
	"PersistentVolumeClaim", "Pod", "PodTemplate", "ReplicationController", "ResourceQuota", "Secret", "ServiceAccount", "Status",
}

func isMisspelt(kind, version string) bool {
	itemKind := strings.TrimSuffix(kind, "List")
	unknown := apiVersions[itemKind] == "" && !slices.Contains(otherCoreKinds, itemKind)
	return !kindForm.MatchString(kind) || strings.EqualFold(kind, "List") ||
		unknown && (version == apiVersions[kindService] || version == apiVersions[kindSlice])
}

// maxListDepth limits how deeply Lists may nest. Each level costs a copy of everything inside it.
const maxListDepth = 3

// manifest is the content of one file.
type manifest struct {
	objects []declared // in the file's order
	// unusable holds the objects that the file names but that cannot be used. Their last good versions stay in
	// force.
	unusable sets.Set[objectKey]
	lines    int
	warnings faults[*yamlfile.Error]
	broken   faults[brokenObject]
}

type objectKey struct {
	kind string
	name cluster.Name
}

// declared is an object and its line in a file. Only the fields for the object's kind are set.
type declared struct {
	objectKey
	line    int
	service *cluster.Service
	slice   *cluster.Slice
	node    *cluster.Node
	peer    *peer // set with node, and used if the Node is not this node
}

// brokenObject is an object that has a name, but does not decode.
type brokenObject struct {
	objectKey
	err error
}

type manifestDecoder struct {
	*manifest
	convert   *converter
	listDepth int
}

func decodeManifest(data []byte, convert *converter) (*manifest, error) {
	docs, err := yamlfile.Parse(data)
	if err != nil {
		return nil, err
	}
	d := manifestDecoder{manifest: &manifest{unusable: sets.Set[objectKey]{}, lines: countLines(data)}, convert: convert}
	for _, doc := range docs {
		if err := d.document(doc, metav1.TypeMeta{}); err != nil {
			return nil, err
		}
	}
	return d.manifest, nil
}

func countLines(data []byte) int { return bytes.Count(data, []byte("\n")) }

// document decodes one object or list, and adds the result to the manifest. The items of a typed list, such as
// a ServiceList, may omit their kind and apiVersion. The argument implied supplies both.
func (d *manifestDecoder) document(doc yamlfile.Document, implied metav1.TypeMeta) error {
	var head struct {
		APIVersion string          `json:"apiVersion"`
		Kind       string          `json:"kind"`
		Metadata   json.RawMessage `json:"metadata"`
	}
	if err := doc.DecodeKnown(&head); err != nil {
		return err
	}
	kind := cmp.Or(head.Kind, implied.Kind)
	version := cmp.Or(head.APIVersion, implied.APIVersion)
	itemKind, isList := strings.CutSuffix(kind, "List")
	switch {
	case kind == "" && head.Metadata != nil:
		return yamlfile.Errorf(doc.Line, "the object has no kind")
	case kind == "":
		d.warnf(doc, "ignoring a document that has no kind")
	case kind == "List":
		return d.list(doc, metav1.TypeMeta{})
	case isMisspelt(kind, version):
		d.warnf(doc, "ignoring kind %+.200q, which is misspelt; the kinds read are Service, EndpointSlice, Node and List", kind)
		for ourKind := range apiVersions {
			d.keepLast(doc, ourKind)
		}
	case !d.isRead(doc, itemKind, version):
	case isList:
		return d.list(doc, metav1.TypeMeta{Kind: itemKind, APIVersion: version})
	default:
		return d.object(doc, kind)
	}
	return nil
}

// isRead reports whether the proxy reads objects of this kind and apiVersion. If the kind has the wrong letter case,
// or the right kind has the wrong version, isRead warns and keeps the object's last good version in force. It also
// warns about an Endpoints object. A kind of the same name in another API group is ignored without a warning.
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
			d.warnf(doc, "ignoring kind %q of apiVersion %.200q; write %s and %s", kind, version, ourKind, ourVersion)
			d.keepLast(doc, ourKind)
		}
	}
	if kind == "Endpoints" {
		d.warnf(doc, "ignoring an Endpoints object; write an EndpointSlice")
	}
	return false
}

// unread is the type of a JSON field that is allowed, but whose value is not decoded.
type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

func (d *manifestDecoder) list(doc yamlfile.Document, implied metav1.TypeMeta) error {
	if d.listDepth == maxListDepth {
		return yamlfile.Errorf(doc.Line, "Lists are nested more than %d deep", maxListDepth)
	}
	d.listDepth++
	defer func() { d.listDepth-- }()
	var list struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        unread `json:"metadata"`
		Items           unread `json:"items"`
	}
	if err := d.decode(doc, &list); err != nil {
		return err
	}
	items, err := doc.Items()
	for i := 0; err == nil && i < len(items); i++ {
		err = d.document(items[i], implied)
	}
	return err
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
		// If the object's name is unknown, its last good version cannot be found. The whole file then counts
		// as broken.
		key, named := d.keepLast(doc, kind)
		if !named {
			return err
		}
		d.broken.add(brokenObject{objectKey: key, err: err})
		return nil
	}
	if obj.GetName() == "" {
		return yamlfile.Errorf(doc.Line, "the %s has no metadata.name", kind)
	}
	obj.SetNamespace(cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault))

	entry := declared{objectKey: keyOf(kind, nameOf(obj)), line: doc.Line}
	switch obj := obj.(type) {
	case *corev1.Service:
		entry.service = d.convert.service(obj)
	case *discoveryv1.EndpointSlice:
		entry.slice = d.convert.slice(obj)
		if entry.slice == nil {
			if obj.AddressType != discoveryv1.AddressTypeFQDN {
				d.warnf(doc, "ignoring EndpointSlice %.200q, which lacks the label %s", obj.Name, discoveryv1.LabelServiceName)
			}
			return nil
		}
		if len(entry.slice.Problems) > 0 {
			// No API server has checked the file, so most endpoints may have been invalid. Free the capacity
			// that was reserved for them.
			entry.slice.Endpoints = slices.Clone(entry.slice.Endpoints)
		}
	case *corev1.Node:
		entry.node = convertNode(obj)
		entry.peer = convertPeer(obj)
	}
	d.objects = append(d.objects, entry)
	return nil
}

// keyOf returns the key of an object. A Node's key has no namespace. Its name is put in lower case, because the
// proxy's own node name is in lower case too.
func keyOf(kind string, name cluster.Name) objectKey {
	if kind == kindNode {
		name = cluster.Name{Name: strings.ToLower(name.Name)}
	}
	return objectKey{kind: kind, name: name}
}

// keepLast marks the object in doc as unusable, so that its last good version stays in force. It returns false
// if doc has no name.
func (d *manifestDecoder) keepLast(doc yamlfile.Document, kind string) (key objectKey, named bool) {
	var head struct {
		Metadata struct {
			Namespace string `json:"namespace"`
			Name      string `json:"name"`
		} `json:"metadata"`
	}
	if doc.DecodeKnown(&head) != nil || head.Metadata.Name == "" {
		return key, false
	}
	key = keyOf(kind, cluster.Name{Namespace: cmp.Or(head.Metadata.Namespace, metav1.NamespaceDefault), Name: head.Metadata.Name})
	d.unusable.Insert(key)
	return key, true
}

func (d *manifestDecoder) decode(doc yamlfile.Document, into any) error {
	unknown, err := doc.Decode(into)
	for _, warning := range unknown {
		d.warnings.add(warning)
	}
	return err
}

func (d *manifestDecoder) warnf(doc yamlfile.Document, format string, args ...any) {
	d.warnings.add(yamlfile.Errorf(doc.Line, format, args...))
}
