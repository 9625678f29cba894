package host

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

// IPVS takes every packet for a virtual server, even the reply to an outgoing connection
// that has the same source port. So the ports that Services have on the node's addresses
// are reserved, and the kernel draws none of them as a source port.

// Reserve makes the proxy's reservations those of the given ports that lie in the range of source ports.
// It writes nothing if they are reserved already, so that it works in a container that --init-only prepared.
func (l *LocalPorts) Reserve(nodePorts, otherPorts []uint16) error {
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
		return fmt.Errorf("%d ports of Services are not reserved, since too few source ports would be left; widen %s", leftOut, portRangeSysctl)
	}
	// A reservation that could not be released costs only a source port.
	return nil
}

// The API server's default --service-node-port-range.
const firstDefaultNodePort, lastDefaultNodePort = 30000, 32767

// ReserveDefaultRange adds the default range of NodePorts to the proxy's reservations, as far as it lies
// in the range of source ports. It is for a process that does not know the Services.
func (l *LocalPorts) ReserveDefaultRange() error {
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
	state, err := l.read()
	if err != nil {
		return err
	}
	return l.write(state, cpuset.New())
}

// choose returns the ports that the proxy is to reserve, and counts those that it must leave out.
// NodePorts may take all source ports but one. Any tenant can name the other ports, so those may take half.
func (s portState) choose(nodePorts, otherPorts []uint16) (wanted Ports, leftOut int) {
	size := s.last - s.first + 1
	free := size
	for _, port := range s.others.UnsortedList() {
		if s.inRange(port) {
			free--
		}
	}
	var chosen []int
	seen := map[uint16]bool{}
	add := func(ports []uint16, keepFree int) {
		for _, port := range slices.Sorted(slices.Values(ports)) {
			if seen[port] || !s.inRange(int(port)) || s.others.Contains(int(port)) {
				continue
			}
			seen[port] = true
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

// write makes wanted the proxy's reservations. A port is in the record for as
// long as it is in the sysctl, so that a process may die between any two steps.
func (l *LocalPorts) write(state portState, wanted Ports) error {
	recorded := state.recorded
	if list := state.others.Union(wanted); !list.Equals(state.reserved) {
		path := sysctlPath(reservedPortsSysctl)
		if err := l.host.checkWritable(path); err != nil {
			return fmt.Errorf("set sysctl %s: %w; add them there on the host, or let this container write /proc/sys/net", reservedPortsSysctl, cause(err))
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
