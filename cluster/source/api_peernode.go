package source

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// peerNode is another node's Node object, as the watch on all Nodes decodes it. Most of a Node is its images, conditions and
// managedFields. The kubelet sends all of that again with each heartbeat, and the proxy uses none of it.
type peerNode struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec   corev1.NodeSpec `json:"spec"`
	Status struct {
		Addresses       []corev1.NodeAddress       `json:"addresses"`
		DaemonEndpoints corev1.NodeDaemonEndpoints `json:"daemonEndpoints"`
	} `json:"status"`
}

// Field numbers, from generated.proto in k8s.io/api/core/v1 and in k8s.io/apimachinery/pkg/apis/meta/v1.
const (
	fieldNodeMetadata protowire.Number = 1
	fieldNodeSpec     protowire.Number = 2
	fieldNodeStatus   protowire.Number = 3

	fieldMetaName            protowire.Number = 1
	fieldMetaResourceVersion protowire.Number = 6
	fieldMetaAnnotations     protowire.Number = 12

	fieldStatusAddresses       protowire.Number = 5
	fieldStatusDaemonEndpoints protowire.Number = 6
)

// Unmarshal decodes a Node from protobuf. It skips the fields that neither convertPeer nor the reflector reads.
func (n *peerNode) Unmarshal(protobuf []byte) error {
	return eachField(protobuf, func(number protowire.Number, data []byte) error {
		switch number {
		case fieldNodeMetadata:
			return unmarshalOnly(data, n.ObjectMeta.Unmarshal, fieldMetaName, fieldMetaResourceVersion, fieldMetaAnnotations)
		case fieldNodeSpec:
			return n.Spec.Unmarshal(data)
		case fieldNodeStatus:
			var status corev1.NodeStatus
			err := unmarshalOnly(data, status.Unmarshal, fieldStatusAddresses, fieldStatusDaemonEndpoints)
			n.Status.Addresses = status.Addresses
			n.Status.DaemonEndpoints = status.DaemonEndpoints
			return err
		}
		return nil
	})
}

// unmarshalOnly calls unmarshal with a copy of a protobuf message that has only the wanted fields. They must be length-delimited.
func unmarshalOnly(message []byte, unmarshal func([]byte) error, wanted ...protowire.Number) error {
	kept := make([]byte, 0, 512)
	err := eachField(message, func(number protowire.Number, data []byte) error {
		if slices.Contains(wanted, number) {
			kept = protowire.AppendTag(kept, number, protowire.BytesType)
			kept = protowire.AppendBytes(kept, data)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return unmarshal(kept)
}

// Reset empties n. The protobuf serializer calls it before Unmarshal.
func (n *peerNode) Reset() { *n = peerNode{} }

// node returns a Node that shares its fields with n.
func (n *peerNode) node() *corev1.Node {
	return &corev1.Node{
		ObjectMeta: n.ObjectMeta,
		Spec:       n.Spec,
		Status:     corev1.NodeStatus{Addresses: n.Status.Addresses, DaemonEndpoints: n.Status.DaemonEndpoints},
	}
}

// DeepCopyObject has nothing to copy, since a decoded Node is never modified.
func (n *peerNode) DeepCopyObject() runtime.Object { return n }

// peerClient returns a client like a.core, and on the same connection, that decodes each Node as a peerNode.
func (a *API) peerClient() *rest.RESTClient {
	version := corev1.SchemeGroupVersion
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind("Node"), &peerNode{})
	metav1.AddToGroupVersion(scheme, version)
	content := rest.ClientContentConfig{
		ContentType:        cmp.Or(a.cfg.ContentType, runtime.ContentTypeProtobuf),
		AcceptContentTypes: a.cfg.AcceptContentTypes,
		GroupVersion:       version,
		Negotiator:         runtime.NewClientNegotiator(serializer.NewCodecFactory(scheme).WithoutConversion(), version),
	}
	client, _ := rest.NewRESTClient(a.core.Get().URL(), "", content, a.core.GetRateLimiter(), a.http) // it never returns an error
	return client
}
