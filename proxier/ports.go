package proxier

import (
	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// LocalPorts is the range of ports from which the node's outgoing connections draw their source ports. Only the loop calls it.
type LocalPorts interface {
	// Reserve keeps outgoing connections off these ports, and releases the ports of an earlier call.
	Reserve(nodePorts, otherPorts []uint16) error
}

// sharedPorts counts the ports that both a Service and one of the node's own sockets could use.
type sharedPorts struct {
	local LocalPorts
	log   *zap.Logger

	daemons daemonPorts

	users map[plan.SharedPort]int // how many plans have each port
	// rangeUsers counts the plans that want each port range on a node's address.
	rangeUsers map[cluster.PortRange]int
	// changed is set if a port has come or gone since the last reservation.
	changed bool
	// reserveFailed keeps a lasting failure from being logged more than once.
	reserveFailed bool
}

func newSharedPorts(options Options) *sharedPorts {
	return &sharedPorts{
		local: options.Ports,
		log:   options.Log,
		users: map[plan.SharedPort]int{},

		daemons:    daemonPorts{byService: map[cluster.Name]plan.PortSet{}},
		rangeUsers: map[cluster.PortRange]int{},
		changed:    true, // an earlier proxy may have left reservations
	}
}

// count adds a plan to the users of its ports if change is 1, and removes it if change is -1.
func (s *sharedPorts) count(of *plan.Plan, change int) {
	for _, ports := range of.SharedRanges {
		s.rangeUsers[ports] += change
		if s.rangeUsers[ports] == 0 {
			delete(s.rangeUsers, ports)
		}
	}
	for _, port := range of.SharedPorts {
		before := s.users[port]
		s.users[port] += change
		if s.users[port] == 0 {
			delete(s.users, port)
		}
		s.changed = s.changed || before == 0 || s.users[port] == 0
	}
}

// reserveChanges is the write stage that renews the reservations, if a port has come or gone.
func (s *sharedPorts) reserveChanges(*round) {
	if s.changed {
		s.reserve()
	}
}

// reserve reserves all counted ports. That also repairs the reservations after someone has changed the sysctl.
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
		s.log.Warn("Cannot reserve Service ports, so an outgoing connection may get one as its source port and fail", zap.Error(err))
	}
	s.reserveFailed = err != nil
}

// differ reports whether two readings of the node's listening sockets disagree on a port that some plan depends on.
// Most differences do not matter: they are the sockets of UDP clients, which come and go all the time.
func (s *sharedPorts) differ(before, after plan.Daemons) bool {
	matters := func(key ipvs.Key) bool {
		port := key.Addr.Port()
		for ports := range s.rangeUsers {
			if ports.Contains(key.Protocol, port) {
				return true
			}
		}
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
