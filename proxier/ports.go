package proxier

import (
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// LocalPorts are the ports that the node's outgoing connections draw from. Only the loop calls it.
type LocalPorts interface {
	SourcePorts() (func(port uint16) bool, error)
	// Reserve keeps outgoing connections off these ports, and releases those of an earlier call.
	Reserve(nodePorts, otherPorts []uint16) error
}

// daemonTick is how long a daemon that starts after a Service waits for its port, and how
// long a new range of source ports goes unnoticed. The kernel sends no notice of either.
const daemonTick = 5 * time.Second

// sharedPorts follows the ports that both a Service and the node's own sockets could use.
type sharedPorts struct {
	local  LocalPorts
	prober host.DaemonProber
	log    *zap.Logger

	users map[plan.SharedPort]int // counts the plans
	// changed is set if a port has come or gone since the last reservation.
	changed bool
	// These keep a lasting failure from being logged more than once.
	probeFailed, reserveFailed bool
}

func newSharedPorts(options Options) *sharedPorts {
	return &sharedPorts{
		local:   options.Ports,
		prober:  host.DaemonProber{Listeners: options.Kernel.Listeners, SourcePorts: options.Ports.SourcePorts},
		log:     options.Log,
		users:   map[plan.SharedPort]int{},
		changed: true, // an earlier proxy may have left reservations
	}
}

// count notes that a plan's ports have come, with 1, or gone, with -1.
func (s *sharedPorts) count(ports []plan.SharedPort, change int) {
	for _, port := range ports {
		before := s.users[port]
		s.users[port] += change
		if s.users[port] == 0 {
			delete(s.users, port)
		}
		s.changed = s.changed || before == 0 || s.users[port] == 0
	}
}

// reserveChanges must precede the write of a new virtual server.
func (s *sharedPorts) reserveChanges() {
	if s.changed {
		s.reserve()
	}
}

// reserve also mends the reservations after someone has changed a sysctl.
func (s *sharedPorts) reserve() {
	s.changed = false
	var nodePorts, otherPorts []uint16
	for port := range s.users {
		if port.NodePort {
			nodePorts = append(nodePorts, port.Number)
		} else {
			otherPorts = append(otherPorts, port.Number)
		}
	}
	err := s.local.Reserve(nodePorts, otherPorts)
	if err != nil && !s.reserveFailed {
		s.log.Warn("An outgoing connection that draws a Service's port will lose its replies", zap.Error(err))
	}
	s.reserveFailed = err != nil
}

// probe returns the ports on which the node's programs listen.
func (s *sharedPorts) probe() plan.Daemons {
	daemons, err := s.prober.Probe()
	if err != nil && !s.probeFailed {
		s.log.Warn("Cannot read all the ports that this node's programs listen on, so a Service could take a new program's port", zap.Error(err))
	}
	s.probeFailed = err != nil
	return daemons
}

// differ reports whether two probes disagree on a port that some plan depends on.
// Most differences are the sockets of UDP clients, which come and go all the time.
func (s *sharedPorts) differ(before, after plan.Daemons) bool {
	matters := func(key ipvs.Key) bool {
		port := key.Addr.Port()
		return s.users[plan.SharedPort{Number: port}] > 0 || s.users[plan.SharedPort{Number: port, NodePort: true}] > 0
	}
	lacksOne := func(these, those plan.Daemons) bool {
		for key, value := range these {
			other, found := those[key]
			if (!found || other != value) && matters(key) {
				return true
			}
		}
		return false
	}
	return lacksOne(before, after) || lacksOne(after, before)
}
