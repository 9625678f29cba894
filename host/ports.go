package host

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/utils/cpuset"
)

// These two hold for both IP families and all protocols.
const (
	portRangeSysctl     = "net.ipv4.ip_local_port_range"
	reservedPortsSysctl = "net.ipv4.ip_local_reserved_ports"
)

// Ports is a set of ports. The kernel prints ports as it does CPUs: "80,30000-32767".
type Ports = cpuset.CPUSet

// PortRecord says which of the reserved ports the proxy has reserved. It outlives the process.
type PortRecord interface {
	Read() (Ports, error)
	Replace(Ports) error
}

// LocalPorts reads the ports that outgoing connections draw from, and reserves
// some of them. It is for one goroutine.
type LocalPorts struct {
	host   procfs
	record PortRecord
	ours   Ports // as last written, in case someone flushes the record
}

// NewLocalPorts returns those of the running kernel. It changes nothing.
func NewLocalPorts(record PortRecord) *LocalPorts {
	return &LocalPorts{host: machine, record: record}
}

// SourcePorts returns a test for the ports that a socket may have drawn. That
// includes the proxy's own reservations, since a socket may be older than those.
func (l *LocalPorts) SourcePorts() (func(port uint16) bool, error) {
	state, err := l.read()
	if err != nil {
		return nil, err
	}
	return func(port uint16) bool { return state.inRange(int(port)) && !state.others.Contains(int(port)) }, nil
}

// portState is one reading of the two sysctls and of the record.
type portState struct {
	first, last        int // of the range
	reserved, recorded Ports
	// ours and others divide reserved by who has reserved each port.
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

// ourReservations returns the recorded ports that are still the proxy's. An unbroken range of reserved
// ports that is mostly someone else's is all theirs: an operator who reserves 30000-32767 after
// the proxy has reserved some NodePorts must not find holes in that range later.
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

// reservedPorts needs a buffer that holds the whole list: the kernel cuts the list
// to the size of the first read, and answers a second read with the end of the file.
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
