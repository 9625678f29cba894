package dump

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file has what crosses the proxy's socket. The dump sends one request, and gets a stream of messages.
// All are in gob, which is several times cheaper than JSON. Both sides must be of one version.

// request asks for the view (what the proxy knows) of each Service that matches every name that is set. The proxy also sends
// the Services that compete with these for a virtual server.
type request struct {
	Namespace, Name, Pod string
	// EjectionsOnly asks for the endpoints that outlier detection has ejected, in all Services, and for no view.
	EjectionsOnly bool
	// StatusOnly asks for the proxy's state, and for no view.
	StatusOnly bool
	// PodsAt asks for the pods that have these addresses, and for no view.
	PodsAt []netip.Addr
}

// message has one of its fields set. Header comes first in a stream, unless the request is for Status.
// End or Error comes last.
type message struct {
	Header    *header
	View      *packedView
	Ejections map[cluster.Name]plan.Ejections
	Status    *output.Status
	Pods      map[netip.Addr]string
	Error     string
	End       bool
}

type header struct {
	Version  string
	Settings settings
	Node     plan.Node
	// Age is the age of the proxy's store.
	Age time.Duration
}
