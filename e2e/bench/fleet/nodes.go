package fleet

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// WorkerCIDR holds the addresses of all workers and of their pods.
	WorkerCIDR = "10.192.0.0/11"
	// ManyWorkers is how many Nodes CreateManyWorkers creates.
	ManyWorkers = 5000
	// statusPeriod is how often a kubelet posts a status that has not changed: its default nodeStatusReportFrequency.
	statusPeriod = 5 * time.Minute
	// imagesInStatus is the kubelet's default nodeStatusMaxImages.
	imagesInStatus = 50
)

// A Worker is a Node that a step adds to the cluster for itself. Workers are numbered from 0.
type Worker int

// LastWorker is the Node that CreateManyWorkers creates after all the others.
const LastWorker Worker = ManyWorkers - 1

// Name returns the name of the Node object.
func (w Worker) Name() string { return fmt.Sprint("worker-", int(w)) }

// Addr returns the node's own address.
func (w Worker) Addr() netip.Addr {
	return netip.AddrFrom4([4]byte{10, 223, byte(w / 250), byte(1 + w%250)})
}

// Pod returns the i-th address of the node's podCIDR.
func (w Worker) Pod(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(192 + w/250), byte(w % 250), byte(i)})
}

// PodCIDR returns the addresses of the node's pods.
func (w Worker) PodCIDR() netip.Prefix { return netip.PrefixFrom(w.Pod(0), 24) }

// workerOf returns the worker that has a pod's address in its podCIDR, if there is such a worker.
func workerOf(pod netip.Addr) (Worker, bool) {
	bytes := pod.As4()
	worker := (Worker(bytes[1])-192)*250 + Worker(bytes[2])
	return worker, worker >= 0 && worker <= LastWorker
}

// object returns the Node as a kubelet in a cloud reports it at the time now.
func (w Worker) object(now time.Time) *corev1.Node {
	n := node(w.Name(), w.Addr().String(), w.PodCIDR().String())
	zone := fmt.Sprint("zone-", int(w%3))
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(w.Name())))
	n.Labels = map[string]string{
		shardLabel:                     fmt.Sprint(int(w % shards)),
		corev1.LabelHostname:           w.Name(),
		corev1.LabelArchStable:         "amd64",
		corev1.LabelOSStable:           "linux",
		corev1.LabelInstanceTypeStable: "standard-16",
		corev1.LabelTopologyRegion:     "region-1",
		corev1.LabelTopologyZone:       zone,
		"example.com/node-pool":        fmt.Sprint("pool-", int(w%20)),
	}
	n.Annotations = map[string]string{
		"csi.volume.kubernetes.io/nodeid":                        fmt.Sprintf(`{"disk.csi.example.com":%q}`, id[:20]),
		"node.alpha.kubernetes.io/ttl":                           "300",
		"volumes.kubernetes.io/controller-managed-attach-detach": "true",
	}
	n.Spec.ProviderID = fmt.Sprintf("example:///%s/%s", zone, id[:20])

	status := &n.Status
	status.Addresses = append(status.Addresses, corev1.NodeAddress{Type: corev1.NodeHostName, Address: w.Name()})
	status.DaemonEndpoints.KubeletEndpoint.Port = 10250
	status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:              resource.MustParse("16"),
		corev1.ResourceMemory:           resource.MustParse("64Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("200Gi"),
		corev1.ResourcePods:             resource.MustParse("110"),
	}
	status.Allocatable = status.Capacity
	status.Conditions = conditions(now)
	status.Images = images
	status.NodeInfo = corev1.NodeSystemInfo{
		MachineID: id[:32], SystemUUID: id[16:52], BootID: id[28:], KernelVersion: "6.12.0", OSImage: "Debian GNU/Linux 13 (trixie)",
		ContainerRuntimeVersion: "containerd://2.1.0", KubeletVersion: "v1.34.3", OperatingSystem: "linux", Architecture: "amd64",
	}
	return n
}

func conditions(heartbeat time.Time) []corev1.NodeCondition {
	all := []corev1.NodeCondition{
		{Type: corev1.NodeMemoryPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientMemory"},
		{Type: corev1.NodeDiskPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasNoDiskPressure"},
		{Type: corev1.NodePIDPressure, Status: corev1.ConditionFalse, Reason: "KubeletHasSufficientPID"},
		{Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady"},
	}
	for i := range all {
		all[i].Message = "the kubelet reports " + all[i].Reason
		all[i].LastHeartbeatTime = metav1.NewTime(heartbeat)
		all[i].LastTransitionTime = metav1.Unix(1_700_000_000, 0)
	}
	return all
}

// images are most of a Node's size. Each has a name with a digest and a name with a tag.
var images = func() []corev1.ContainerImage {
	all := make([]corev1.ContainerImage, imagesInStatus)
	for i := range all {
		name := fmt.Sprint("example.com/platform/application-", i)
		all[i].Names = []string{fmt.Sprintf("%s@sha256:%x", name, sha256.Sum256([]byte(name))), name + ":v1.2.3"}
		all[i].SizeBytes = 100 << 20
	}
	return all
}()

// CreateWorker creates one Node.
func (c *Client) CreateWorker(ctx context.Context, w Worker) error {
	return c.write(ctx, http.MethodPost, nodesPath, w.object(time.Now()))
}

// FindWorker returns an error unless the Node exists.
func (c *Client) FindWorker(ctx context.Context, w Worker) error {
	return c.write(ctx, http.MethodGet, nodesPath+"/"+w.Name(), nil)
}

// CreateManyWorkers creates ManyWorkers Nodes. All of them exist once LastWorker exists.
func (c *Client) CreateManyWorkers(ctx context.Context) error {
	if err := Each(ctx, 0, int(LastWorker), func(ctx context.Context, i int) error { return c.CreateWorker(ctx, Worker(i)) }); err != nil {
		return err
	}
	return c.CreateWorker(ctx, LastWorker)
}

// PostStatuses posts the status of each of the ManyWorkers Nodes once in every statusPeriod, evenly spread, until stop is closed.
// It returns how many statuses it has posted in a second.
func (c *Client) PostStatuses(ctx context.Context, stop <-chan struct{}) (rate float64, err error) {
	posts, ctx := errgroup.WithContext(ctx)
	posts.SetLimit(workers)
	began := time.Now()
	ticker := time.NewTicker(statusPeriod / ManyWorkers)
	defer ticker.Stop()
	for count := 0; ; count++ {
		select {
		case <-ticker.C:
			w := Worker(count % ManyWorkers)
			posts.Go(func() error {
				return c.write(ctx, http.MethodPut, nodesPath+"/"+w.Name()+"/status", w.object(time.Now()))
			})
		case <-stop:
			return float64(count) / time.Since(began).Seconds(), posts.Wait()
		}
	}
}
