package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/utils/cpuset"
)

// Both sysctls apply to IPv4 and IPv6, and to all protocols.
const (
	portRangeSysctl     = "net.ipv4.ip_local_port_range"
	reservedPortsSysctl = "net.ipv4.ip_local_reserved_ports"
)

// Ports is a set of ports. It is a CPUSet because the kernel prints port lists and CPU lists alike: "80,30000-32767".
type Ports = cpuset.CPUSet

// PortRecord stores which of the node's reserved ports were reserved by the proxy. The record survives a restart.
type PortRecord interface {
	Read() (Ports, error)
	Replace(Ports) error
}

// LocalPorts reads the range from which the kernel picks source ports, and reserves ports
// in that range so that the kernel does not pick them. It is safe for concurrent use.
type LocalPorts struct {
	host   procfs
	record PortRecord

	mu   sync.Mutex // protects ours, and keeps a read from seeing the sysctl and the record of two different writes
	ours Ports      // the proxy's reservations as last written, in case someone flushes the record
}

// NewLocalPorts returns a LocalPorts for the running kernel. It changes nothing.
func NewLocalPorts(record PortRecord) *LocalPorts {
	return &LocalPorts{host: machine, record: record}
}

// SourcePorts returns a function that reports whether the kernel may have picked a port as a socket's source port.
// Ports that the proxy has reserved count too, because a socket may be older than the reservation.
func (l *LocalPorts) SourcePorts() (func(port uint16) bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state, err := l.read()
	if err != nil {
		return nil, err
	}
	return func(port uint16) bool { return state.inRange(int(port)) && !state.others.Contains(int(port)) }, nil
}

// portState is one reading of the two sysctls and of the record.
type portState struct {
	first, last        int // the range of source ports
	reserved, recorded Ports
	// ours is the part of reserved that the proxy has reserved, and others is the rest.
	ours, others Ports
}

func (s portState) inRange(port int) bool { return s.first <= port && port <= s.last }

func (l *LocalPorts) read() (state portState, err error) {
	text, err := l.host.read(sysctlPath(portRangeSysctl))
	if err == nil {
		_, err = fmt.Sscan(text, &state.first, &state.last)
	}
	if err != nil {
		return portState{}, fmt.Errorf("read sysctl %s: %w", portRangeSysctl, cause(err))
	}
	state.reserved, err = l.host.reservedPorts()
	if err != nil {
		return portState{}, fmt.Errorf("read sysctl %s: %w", reservedPortsSysctl, cause(err))
	}
	state.recorded, err = l.record.Read()
	if err != nil {
		return portState{}, err
	}
	state.ours = ourReservations(state.reserved, state.recorded.Union(l.ours))
	state.others = state.reserved.Difference(state.ours)
	return state, nil
}

// ourReservations returns the recorded ports that still count as the proxy's reservations. If most ports of an unbroken
// reserved range are not recorded, the whole range counts as someone else's. For example, an operator may reserve
// 30000-32767 after the proxy has reserved some NodePorts. The proxy must not later cut holes in that range.
func ourReservations(reserved, recorded Ports) Ports {
	if recorded.IsEmpty() {
		return recorded
	}
	var ours, oursInRange []int
	length := 0
	for _, port := range reserved.List() {
		length++
		if recorded.Contains(port) {
			oursInRange = append(oursInRange, port)
		}
		if reserved.Contains(port + 1) {
			continue
		}
		if 2*len(oursInRange) >= length {
			ours = append(ours, oursInRange...)
		}
		oursInRange = nil
		length = 0
	}
	return cpuset.New(ours...)
}

// reservedPorts reads the list of reserved ports, with a larger buffer each time until the whole list fits. The kernel
// cuts the list to the size of the first read, and answers a second read with end of file (proc_do_large_bitmap).
func (h procfs) reservedPorts() (Ports, error) {
	f, err := os.Open(filepath.Join(h.root, sysctlPath(reservedPortsSysctl)))
	if err != nil {
		return Ports{}, err
	}
	defer f.Close()
	for size := 4096; ; size *= 4 {
		buffer := make([]byte, size)
		n, err := f.ReadAt(buffer, 0)
		if errors.Is(err, io.EOF) {
			return cpuset.Parse(strings.TrimSpace(string(buffer[:n])))
		}
		if err != nil {
			return Ports{}, err
		}
	}
}
