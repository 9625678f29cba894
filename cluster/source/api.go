package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// APIConfig says how to reach the API server, and what to watch there.
type APIConfig struct {
	// With neither Kubeconfig nor Master, the pod's service account is used.
	Kubeconfig, Master string
	// Kubectl, if set, is used instead of Kubeconfig and Master.
	Kubectl  *Kubectl
	NodeName string
	// ContentType is protobuf if empty.
	ContentType, AcceptContentTypes string
	QPS                             float32
	Burst                           int
	// WatchPeers allows a watch on all Nodes. The watch runs only while the proxy needs the other nodes'
	// addresses.
	WatchPeers bool
	// AlwaysPeers keeps the watch on all Nodes running even if no Service needs it. It has no effect without WatchPeers.
	AlwaysPeers bool
	// Skipped also requests the headless Services and the Services of other proxies. Without Skipped, the
	// server filters them out.
	Skipped   bool
	Ignore    Ignore
	UserAgent string
	// LocalFault returns the fault on this node that blocks new connections, such as a full conntrack table.
	// It returns nil if there is no such fault. The field may be nil.
	LocalFault func() error
	Log        *zap.Logger
}

// Kubectl selects a cluster as kubectl does. If Kubeconfig is empty, $KUBECONFIG or ~/.kube/config is read.
type Kubectl struct {
	Kubeconfig, Context string
	// Loaded, if set, is used instead of Kubeconfig and Context.
	Loaded *rest.Config
}

// API is the Source that watches an API server. In this file, the "first view" is the first complete state of the
// cluster in the store, and the "peers" are the other nodes and the API server.
type API struct {
	cfg APIConfig
	log *zap.Logger

	// Both API groups are reached over one connection.
	http            *http.Client
	core, discovery *rest.RESTClient
	server          string // as host:port
	outage          *outage
	peers           *peerSet
	lastRead        lastRead

	oneOff          bool          // the first view waits for this node's Node to be listed, but not for its address
	allPeers        bool          // the first view includes the peers even if no Service needs them
	nodeWait        time.Duration // how long the first view waits for this node's address
	peerWait        time.Duration // how long the first view waits for the peers
	peerIdleTimeout time.Duration // how long the watch on all Nodes continues once it is not needed
}

// NewAPI checks the configuration and builds the API clients. It does not contact the server.
func NewAPI(cfg APIConfig) (*API, error) {
	if cfg.NodeName == "" {
		return nil, errors.New("the node name is empty: set --hostname-override")
	}
	log := cmp.Or(cfg.Log, zap.NewNop())
	a := &API{
		cfg: cfg, log: log, outage: &outage{localFault: cfg.LocalFault, log: log}, peers: newPeerSet(),
		nodeWait: 30 * time.Second, peerWait: 5 * time.Second, peerIdleTimeout: 5 * time.Minute,
	}
	if err := a.makeClients(); err != nil {
		return nil, err
	}
	return a, nil
}

// Run implements Source. The first view needs the list of Services, the list of slices and this node's address. Once
// both lists have arrived, Run waits at most nodeWait for that address. If a Service has an external or load-balancer
// IP, or allPeers is set, Run then waits at most peerWait for the other Nodes. No fault of the server makes Run
// return.
func (a *API) Run(ctx context.Context, store *cluster.Store, synced func()) error {
	defer a.Close()
	ctx = klog.NewContext(ctx, zapr.NewLogger(a.log))
	r := &apiRun{API: a, store: store, progress: wait.NewSignal(), servicesChanged: wait.NewSignal()}
	r.contact = &contact{store: store, lastRead: &a.lastRead, lost: map[string]time.Time{}}

	a.peers.publishTo(store)
	defer a.peers.publishTo(nil)
	var group sync.WaitGroup
	defer group.Wait()
	if a.cfg.WatchPeers {
		group.Go(func() { r.followPeers(ctx) })
	} else {
		a.peers.setNodes(nil)
	}
	group.Go(func() { r.serviceWatcher().run(ctx) })
	group.Go(func() { r.sliceWatcher().run(ctx) })
	group.Go(func() { r.nodeWatcher().run(ctx) })

	if r.awaitLists(ctx) && r.awaitPeers(ctx) {
		synced()
	}
	return nil
}

// apiRun is the state of one call of Run.
type apiRun struct {
	*API
	store   *cluster.Store
	contact *contact

	servicesListed, slicesListed, nodeListed, nodeExists atomic.Bool

	apiSlices []*cluster.Slice // the slices of apiService at the last call of noteAPIEndpoints

	progress        wait.Signal // raised when a list or a Node arrives that the first view may wait for
	servicesChanged wait.Signal
}

func (r *apiRun) serviceWatcher() *watcher[*corev1.Service, cluster.Service] {
	var labelFilter, fieldFilter string
	if !r.cfg.Skipped {
		labelFilter = "!" + labelProxyName
		fieldFilter = fields.OneTermNotEqualSelector("spec.clusterIP", corev1.ClusterIPNone).String()
	}
	return &watcher[*corev1.Service, cluster.Service]{
		client:         r.core,
		outage:         r.outage,
		contact:        r.contact,
		resource:       "services",
		newObject:      func() *corev1.Service { return &corev1.Service{} },
		labels:         labelFilter,
		fields:         fieldFilter,
		fieldsOptional: true,
		convert:        (&converter{ignore: r.cfg.Ignore}).service,
		set: func(_ cluster.Name, service *cluster.Service) {
			r.store.SetService(service)
			r.servicesChanged.Raise()
		},
		remove: func(name cluster.Name) {
			r.store.DeleteService(name)
			r.servicesChanged.Raise()
		},
		replace: func(all map[cluster.Name]*cluster.Service) {
			r.store.ReplaceServices(all)
			r.servicesChanged.Raise()
			r.servicesListed.Store(true)
			r.progress.Raise()
		},
	}
}

func (r *apiRun) sliceWatcher() *watcher[*discoveryv1.EndpointSlice, cluster.Slice] {
	return &watcher[*discoveryv1.EndpointSlice, cluster.Slice]{
		client:    r.discovery,
		outage:    r.outage,
		contact:   r.contact,
		resource:  "endpointslices",
		newObject: func() *discoveryv1.EndpointSlice { return &discoveryv1.EndpointSlice{} },
		reuse: func(slice *discoveryv1.EndpointSlice) {
			*slice = discoveryv1.EndpointSlice{Endpoints: slice.Endpoints[:0]}
		},
		labels:  "!" + labelProxyName + ",!" + corev1.IsHeadlessService,
		convert: (&converter{ignore: r.cfg.Ignore}).slice,
		set: func(_ cluster.Name, slice *cluster.Slice) {
			r.store.SetSlice(slice)
			r.noteAPIEndpoints()
		},
		remove: func(name cluster.Name) {
			r.store.DeleteSlice(name)
			r.noteAPIEndpoints()
		},
		replace: func(all map[cluster.Name]*cluster.Slice) {
			r.store.ReplaceSlices(all)
			r.noteAPIEndpoints()
			r.slicesListed.Store(true)
			r.progress.Raise()
		},
	}
}

func (r *apiRun) nodeWatcher() *watcher[*corev1.Node, cluster.Node] {
	return &watcher[*corev1.Node, cluster.Node]{
		client:    r.core,
		outage:    r.outage,
		resource:  "nodes",
		newObject: func() *corev1.Node { return &corev1.Node{} },
		fields:    r.thisNode(),
		convert:   convertNode,
		set:       func(_ cluster.Name, node *cluster.Node) { r.setNode(node) },
		remove:    func(cluster.Name) { r.setNode(nil) },
		replace:   func(all map[cluster.Name]*cluster.Node) { r.setNode(all[cluster.Name{Name: r.cfg.NodeName}]) },
	}
}

// thisNode is the field selector for this node's Node.
func (a *API) thisNode() string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, a.cfg.NodeName).String()
}

// setNode stores this node. A nil node means that the Node object does not exist. Services must keep working when the
// Node is deleted or loses its addresses, so setNode then keeps the last known addresses. A deleted Node also keeps
// its other values, and is marked as Leaving.
func (r *apiRun) setNode(node *cluster.Node) {
	defer r.progress.Raise()
	existed := r.nodeExists.Swap(node != nil)
	defer r.nodeListed.Store(true)
	last := r.store.Node()
	switch {
	case node == nil && last == nil:
		return
	case node == nil:
		if existed {
			r.log.Warn("This node's Node object was deleted; the proxy keeps using its last values", zap.String("node", r.cfg.NodeName))
		}
		gone := *last
		gone.Leaving = true
		node = &gone
	case len(node.Addrs) == 0 && last != nil:
		node.Addrs = last.Addrs
	}
	storeNode(r.store, node, r.log)
}

// reminderBackoff spaces the log lines that say what the first view still waits for.
var reminderBackoff = utilwait.Backoff{Duration: time.Second, Factor: 2, Steps: 20, Cap: 30 * time.Second}

// awaitLists waits for the Services, the slices and this node's address. It gives up on the address nodeWait after
// both lists have arrived, and still returns true. It returns false if ctx ends first.
func (r *apiRun) awaitLists(ctx context.Context) bool {
	remindAfter := reminderBackoff.DelayFunc()
	remind := time.NewTimer(remindAfter())
	defer remind.Stop()
	var nodeDeadline <-chan time.Time
	for len(r.missing()) > 0 {
		// The time limit for the Node starts only once the server has listed the Services and the slices.
		if nodeDeadline == nil && r.servicesListed.Load() && r.slicesListed.Load() {
			nodeDeadline = time.After(r.nodeWait)
		}
		select {
		case <-nodeDeadline:
			// A cloud controller may need a Service before it can give the Node an address.
			r.log.Warn("Continuing without this node's address", zap.Error(r.CheckNode(r.store.Node())))
			return true
		case <-ctx.Done():
			return false
		case <-r.progress:
		case <-remind.C:
			r.log.Info("Waiting for the API server before the first sync", zap.Strings("for", r.missing()))
			remind.Reset(remindAfter())
		}
	}
	return true
}

// missing describes what the first view still lacks.
func (r *apiRun) missing() []string {
	var missing []string
	if !r.servicesListed.Load() {
		missing = append(missing, "the list of Services")
	}
	if !r.slicesListed.Load() {
		missing = append(missing, "the list of EndpointSlices")
	}
	switch node := r.store.Node(); {
	case node != nil && len(node.Addrs) > 0, r.oneOff && r.nodeListed.Load():
	case !r.nodeListed.Load():
		missing = append(missing, fmt.Sprintf("Node %q", r.cfg.NodeName))
	case !r.nodeExists.Load():
		missing = append(missing, fmt.Sprintf("Node %q to be created; if this node has another name, set --hostname-override", r.cfg.NodeName))
	default:
		missing = append(missing, fmt.Sprintf("Node %q to have an InternalIP or ExternalIP", r.cfg.NodeName))
	}
	return missing
}
