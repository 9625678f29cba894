package source

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// busyNode returns a Node as a kubelet posts it, with 50 images, conditions and managedFields.
func busyNode(i int, heartbeat time.Time) *corev1.Node {
	name := fmt.Sprint("peer", i)
	node := &corev1.Node{}
	node.Name = name
	node.Labels = map[string]string{}
	node.Annotations = map[string]string{"node.alpha.kubernetes.io/ttl": "0", "projectcalico.org/IPv4VXLANTunnelAddr": fmt.Sprintf("10.%d.%d.1", 128+i/256, i%256)}
	node.Spec.PodCIDRs = []string{fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: fmt.Sprintf("10.8.%d.%d", i/256, i%256)}, {Type: corev1.NodeHostName, Address: name}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = 10250
	node.Status.Capacity = corev1.ResourceList{"cpu": resource.MustParse("16"), "memory": resource.MustParse("64Gi"), "pods": resource.MustParse("110")}
	node.Status.Allocatable = node.Status.Capacity
	for n := range 15 {
		node.Labels[fmt.Sprint("example.com/label-", n)] = "value"
	}
	for n := range 4 {
		node.ManagedFields = append(node.ManagedFields, metav1.ManagedFieldsEntry{
			Manager: fmt.Sprint("manager-", n), FieldsV1: metav1.NewFieldsV1(`{` + strings.Repeat(`"f:lastHeartbeatTime":{},`, 30) + `".":{}}`),
		})
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
			Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(heartbeat), Message: "kubelet is posting ready status",
		})
	}
	for n := range 50 {
		image := fmt.Sprint("registry.example.com/team/image-", n)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{Names: []string{image + "@sha256:" + strings.Repeat("0", 64), image + ":v1.2.3"}})
	}
	return node
}

func marshalNode(t testing.TB, node *corev1.Node) []byte {
	t.Helper()
	data, err := node.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAPeerNodeHasWhatAPeerNeedsAndNoMore(t *testing.T) {
	whole := busyNode(1, time.Now())
	whole.ResourceVersion = "7"
	var got peerNode
	if err := got.Unmarshal(marshalNode(t, whole)); err != nil {
		t.Fatal(err)
	}
	peer := convertPeer(got.node())
	if want := convertPeer(whole); !peer.equal(want) || got.Name != "peer1" || got.ResourceVersion != "7" {
		t.Errorf("decoded %s at version %s as %+v, want %+v", got.Name, got.ResourceVersion, peer, want)
	}
	if got.Labels != nil || got.ManagedFields != nil {
		t.Errorf("decoded %d labels and %d managedFields, want none", len(got.Labels), len(got.ManagedFields))
	}
}

func TestPeersAreListedInJSONToo(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/prefix/api/v1/nodes" {
			t.Errorf("got a request for %s", r.URL.Path)
		}
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_, _ = fmt.Fprint(w, `{"kind": "NodeList", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "n2"},
"status": {"addresses": [{"type": "InternalIP", "address": "10.9.0.2"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}}}}]}`)
	}))
	defer server.Close()
	api, err := NewAPI(APIConfig{Master: server.URL + "/prefix", NodeName: "n1", ContentType: runtime.ContentTypeJSON})
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()
	w := (&apiRun{API: api}).peerWatcher()

	list, err := w.list(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	items, err := meta.ExtractList(list)
	if err != nil || len(items) != 1 {
		t.Fatalf("got %d items and error %v", len(items), err)
	}
	entry, err := w.compact(items[0])
	if err != nil || entry.value.kubelet.String() != "10.9.0.2:10250" {
		t.Errorf("got %+v and error %v", entry, err)
	}
}

func TestAHeartbeatChangesNothingInTheStore(t *testing.T) {
	server := newFakeServer(t, false)
	server.apply(nodeYAML("n1", "10.9.0.1"), serviceYAML("web", "10.0.0.1")+externalIP)
	server.record("nodes", watch.Modified, busyNode(1, time.Unix(1, 0)), false)
	r := startAPI(t, server.URL, true)
	r.awaitSynced(t, "web=10.0.0.1; peers [10.8.0.1 127.0.0.1]")
	r.Take()

	server.record("nodes", watch.Modified, busyNode(1, time.Unix(2, 0)), false)

	select {
	case <-time.After(200 * time.Millisecond):
	case <-r.Changed():
		if r.Take().Nodes {
			t.Error("the heartbeat has changed the peers")
		}
	}
}

func BenchmarkDecodeAHeartbeat(b *testing.B) {
	data := marshalNode(b, busyNode(1, time.Now()))
	for name, newObject := range map[string]func() object{
		"whole Node": func() object { return &corev1.Node{} },
		"peerNode":   func() object { return &peerNode{} },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				if err := newObject().Unmarshal(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
