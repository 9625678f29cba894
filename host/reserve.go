package host

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"
)

// IPVS intercepts every packet to a virtual server's address and port. That includes the reply to an outgoing
// connection that happens to have this port as its source port. We therefore reserve the ports that
// Services use on the node's addresses, so that the kernel never picks them as source ports.

// Reserve reserves the given ports that lie in the range of source ports, and releases the proxy's other reservations. If
// too few source ports would stay free (see choose), it leaves some ports out and returns an error. It writes nothing if the
// list is already right, so it works in a container that --init-only prepared.
func (l *LocalPorts) Reserve(nodePorts, otherPorts []uint16) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	state, err := l.read()
	if err != nil {
		return err
	}
	wanted, leftOut := state.choose(nodePorts, otherPorts)
	err = l.write(state, wanted)
	if missing := wanted.Difference(state.reserved); err != nil && !missing.IsEmpty() {
		return fmt.Errorf("reserve the ports %.200s: %w", missing, err)
	}
	if leftOut > 0 {
		return fmt.Errorf("%d ports of Services are not reserved, because too few source ports would be left; widen %s", leftOut, portRangeSysctl)
	}
	// Ignore a failure to release a port. It only leaves the node with one source port fewer.
	return nil
}

// The API server's default --service-node-port-range.
const firstDefaultNodePort, lastDefaultNodePort = 30000, 32767

// ReserveDefaultRange reserves the default NodePorts that lie in the range of source ports, and keeps the proxy's other
// reservations. It silently leaves out the ports that would leave less than half of that range free. It is for a process
// that does not know the Services.
func (l *LocalPorts) ReserveDefaultRange() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	state, err := l.read()
	if err != nil {
		return err
	}
	var ports []uint16
	for port := uint16(firstDefaultNodePort); port <= lastDefaultNodePort; port++ {
		ports = append(ports, port)
	}
	wanted, _ := state.choose(nil, ports)
	return l.write(state, wanted.Union(state.ours))
}

// Release removes the proxy's reservations, and leaves all others.
func (l *LocalPorts) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	state, err := l.read()
	if err != nil {
		return err
	}
	return l.write(state, cpuset.New())
}

// choose returns the ports to reserve, and counts the ports that it left out to keep enough source ports free.
// NodePorts may use up all source ports but one. The other ports must leave half of
// the range free, because any tenant can put such ports in a Service.
func (s portState) choose(nodePorts, otherPorts []uint16) (wanted Ports, leftOut int) {
	size := s.last - s.first + 1
	free := size
	for _, port := range s.others.UnsortedList() {
		if s.inRange(port) {
			free--
		}
	}
	var chosen []int
	seen := sets.New[uint16]()
	add := func(ports []uint16, keepFree int) {
		for _, port := range slices.Sorted(slices.Values(ports)) {
			if seen.Has(port) || !s.inRange(int(port)) || s.others.Contains(int(port)) {
				continue
			}
			seen.Insert(port)
			if free <= keepFree {
				leftOut++
				continue
			}
			chosen = append(chosen, int(port))
			free--
		}
	}
	add(nodePorts, 1)
	add(otherPorts, (size+1)/2)
	return cpuset.New(chosen...), leftOut
}

// write replaces the proxy's reservations with wanted. A port is recorded before it enters the sysctl, and stays
// recorded until it has left the sysctl. A crash between two steps therefore never loses track of a reservation.
func (l *LocalPorts) write(state portState, wanted Ports) error {
	recorded := state.recorded
	if list := state.others.Union(wanted); !list.Equals(state.reserved) {
		path := sysctlPath(reservedPortsSysctl)
		if err := l.host.checkWritable(path); err != nil {
			return fmt.Errorf("set sysctl %s: %w; add the ports to that sysctl on the host, or let this container write /proc/sys/net", reservedPortsSysctl, cause(err))
		}
		recorded = state.ours.Union(wanted)
		if err := l.record.Replace(recorded); err != nil {
			return err
		}
		if err := l.host.write(path, list.String()); err != nil {
			return errors.Join(fmt.Errorf("set sysctl %s: %w", reservedPortsSysctl, cause(err)), l.record.Replace(state.ours))
		}
	}
	l.ours = wanted
	if recorded.Equals(wanted) {
		return nil
	}
	return l.record.Replace(wanted)
}
