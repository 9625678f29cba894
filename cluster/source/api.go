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
	// Kubectl, if set, counts in place of both.
	Kubectl  *Kubectl
	NodeName string
	// ContentType is protobuf if empty.
	ContentType, AcceptContentTypes string
	QPS                             float32
	Burst                           int
	// WatchPeers follows all Nodes while some Service has an external or load-balancer IP, or outlier detection.
	WatchPeers bool
	// AlwaysPeers has WatchPeers follow them whatever the Services are.
	AlwaysPeers bool
	// Skipped also asks for the Services that are not ours to proxy, which otherwise the server filters out.
	Skipped   bool
	Ignore    Ignore
	UserAgent string
	// LocalFault, if set, tells what on this node keeps connections from being made, or nil.
	LocalFault func() error
	Log        *zap.Logger
}

// Kubectl names a cluster as kubectl does. Without a Kubeconfig, $KUBECONFIG or ~/.kube/config counts.
type Kubectl struct{ Kubeconfig, Context string }

// API is the Source that watches an API server.
type API struct {
	cfg APIConfig
	log *zap.Logger

	// Both API groups are reached over one connection.
	http            *http.Client
	core, discovery *rest.RESTClient
	server          string // as host:port
	outage          *outage
	peers           *peerSet

	oneOff          bool          // set for a command, whose first view does not wait for this node's address
	allPeers        bool          // set if the first view is to have the peers, whatever the Services
	nodeWait        time.Duration // how long the first view waits for this node's address
	peerWait        time.Duration // how long the first view waits for the peers
	peerIdleTimeout time.Duration // how long the watch on all Nodes outlives its use
}

// NewAPI checks the configuration. It does not contact the server.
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

// Run implements Source. The first view is complete with the Services, the
// slices and, unless it takes too long, this node's address. No fault of the
// server makes Run return.
func (a *API) Run(ctx context.Context, store *cluster.Store, synced func()) error {
	defer a.Close()
	ctx = klog.NewContext(ctx, zapr.NewLogger(a.log))
	r := &apiRun{API: a, store: store, progress: wait.NewSignal(), servicesChanged: wait.NewSignal()}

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
	store *cluster.Store

	servicesListed, slicesListed, nodeListed, nodeExists atomic.Bool

	apiSlices []*cluster.Slice // those of apiService, as the slices' watcher last saw them

	progress        wait.Signal // something that the first view waits for may have come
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
		resource:  "endpointslices",
		newObject: func() *discoveryv1.EndpointSlice { return &discoveryv1.EndpointSlice{} },
		labels:    "!" + labelProxyName + ",!" + corev1.IsHeadlessService,
		convert:   (&converter{ignore: r.cfg.Ignore}).slice,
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

// setNode takes nil for a Node that is not there. Services must outlive a fault
// in the Node object, so what it loses is filled in from its last version.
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
			r.log.Warn("This node's Node object is gone; keeping its last values", zap.String("node", r.cfg.NodeName))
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

// awaitLists reports whether the lists came before ctx ended.
func (r *apiRun) awaitLists(ctx context.Context) bool {
	remindAfter := reminderBackoff.DelayFunc()
	remind := time.NewTimer(remindAfter())
	defer remind.Stop()
	var nodeDeadline <-chan time.Time
	for len(r.missing()) > 0 {
		// The time counts from when the server is known to answer.
		if nodeDeadline == nil && r.servicesListed.Load() && r.slicesListed.Load() {
			nodeDeadline = time.After(r.nodeWait)
		}
		select {
		case <-nodeDeadline:
			// A cloud controller may need a Service before it can give the Node an address.
			r.log.Warn("Going on without this node's address", zap.Error(r.CheckNode(r.store.Node())))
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
