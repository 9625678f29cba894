// Package legacy looks at the legacy iptables backend. Netlink does not reach
// it, so the proxy cannot change it, and tells the operator what to run.
package legacy

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// State is what one IP family's legacy tables hold.
type State struct {
	// Program is "iptables-legacy" or "ip6tables-legacy".
	Program string
	// IPVSMode and IPTablesMode tell which of kube-proxy's modes left chains.
	IPVSMode, IPTablesMode bool
	// DropsReplies is set if FORWARD's policy is DROP, and neither kube-proxy's chain nor ours is there to accept replies.
	DropsReplies bool
}

// Advice returns a line, with the command to run, for each thing that is wrong.
func (s State) Advice() []string {
	var lines []string
	if s.IPVSMode || s.IPTablesMode {
		lines = append(lines, fmt.Sprintf("kube-proxy left chains in %s, which go stale; once ipvs-proxy runs, remove them with: %s", s.Program, s.removeCommand()))
	}
	if s.DropsReplies {
		lines = append(lines, fmt.Sprintf("the FORWARD policy in %[1]s is DROP, which drops replies from endpoints; accept them with: "+
			"%[1]s -I FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -m comment --comment %[2]s -j ACCEPT", s.Program, ourComment))
	}
	return lines
}

const ourComment = "ipvs-proxy"

// removeCommand returns the shell line that removes kube-proxy's chains. It
// spares KUBE-FORWARD, which we cannot replace here, and the two masquerade
// chains, which are harmless and which neighbours may use.
func (s State) removeCommand() string {
	return fmt.Sprintf("%[1]s-save | grep -vE '(^:|-[Aj] )KUBE-(SERVICES|EXTERNAL-SERVICES|NODE-?PORT|LOAD-BALANCER|PROXY-|SOURCE-RANGES-|IPVS-|"+
		"(SVC|SVL|SEP|EXT|FW|XLB)-)' | %[1]s-restore", s.Program)
}

// family holds what differs between ip_tables.h and ip6_tables.h.
type family struct {
	program, tableList string
	domain, level      int
	targetOffsetAt     int // of target_offset in struct ipt_entry
}

var families = []family{
	{"iptables-legacy", "/proc/net/ip_tables_names", unix.AF_INET, unix.SOL_IP, 88},
	{"ip6tables-legacy", "/proc/net/ip6_tables_names", unix.AF_INET6, unix.SOL_IPV6, 140},
}

// Inspect returns the state of each family that has legacy tables. It creates none.
func Inspect() ([]State, error) {
	var states []State
	for _, f := range families {
		tables := f.tables()
		if len(tables) == 0 {
			continue
		}
		state := State{Program: f.program}
		for _, name := range slices.DeleteFunc(tables, func(name string) bool { return name != "nat" && name != "filter" }) {
			t, err := f.read(name)
			if err != nil {
				return nil, fmt.Errorf("read table %s of %s: %w", name, f.program, err)
			}
			state.IPVSMode = state.IPVSMode || t.names("KUBE-NODE-PORT")
			state.IPTablesMode = state.IPTablesMode || t.names("KUBE-NODEPORTS")
			if name == "filter" {
				state.DropsReplies = t.forwardDrops(f) && !t.names("KUBE-FORWARD") && !t.names(ourComment)
			}
		}
		states = append(states, state)
	}
	return states, nil
}

// IPVSModeWritten reports whether kube-proxy's IPVS mode has its rules, and not
// only empty chains, in the family of addr, which must be a Service's.
func IPVSModeWritten(addr netip.Addr) bool {
	f := families[0]
	if addr.Is6() {
		f = families[1]
	}
	if !slices.Contains(f.tables(), "nat") {
		return false
	}
	t, err := f.read("nat")
	return err == nil && t.names("Kubernetes service cluster ip + port for masquerade purpose")
}

func (f family) tables() []string {
	list, _ := os.ReadFile(f.tableList) // missing while the backend is not loaded
	return strings.Fields(string(list))
}

// table is a table's entries as the kernel keeps them.
type table struct {
	entries       []byte
	forwardPolicy int // the offset of that entry
}

// names reports whether a chain or a comment has this name.
func (t table) names(name string) bool { return bytes.Contains(t.entries, []byte(name+"\x00")) }

func (t table) forwardDrops(f family) bool {
	const (
		sizeofEntryTarget = 32
		verdictDrop       = -1 // -NF_DROP - 1
	)
	at := t.forwardPolicy + f.targetOffsetAt
	if at+2 > len(t.entries) {
		return false
	}
	at = t.forwardPolicy + int(binary.NativeEndian.Uint16(t.entries[at:])) + sizeofEntryTarget
	return at+4 <= len(t.entries) && int32(binary.NativeEndian.Uint32(t.entries[at:])) == verdictDrop
}

// The socket options, and offsets in struct ipt_getinfo and struct ipt_get_entries.
const (
	soGetInfo    = 64
	soGetEntries = 65

	sizeofGetInfo       = 84
	infoUnderflowAt     = 56
	infoSizeAt          = 80
	entriesSizeAt       = 32
	entriesEntryTableAt = 40
)

func (f family) read(name string) (table, error) {
	fd, err := unix.Socket(f.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return table{}, err
	}
	defer func() { _ = unix.Close(fd) }()

	info := make([]byte, sizeofGetInfo)
	copy(info, name)
	if err := getsockopt(fd, f.level, soGetInfo, info); err != nil {
		return table{}, err
	}
	size := binary.NativeEndian.Uint32(info[infoSizeAt:])
	request := make([]byte, entriesEntryTableAt+size)
	copy(request, name)
	binary.NativeEndian.PutUint32(request[entriesSizeAt:], size)
	if err := getsockopt(fd, f.level, soGetEntries, request); err != nil {
		return table{}, err
	}
	return table{
		entries:       request[entriesEntryTableAt:],
		forwardPolicy: int(binary.NativeEndian.Uint32(info[infoUnderflowAt+4*unix.NF_INET_FORWARD:])),
	}, nil
}

// getsockopt passes a buffer both ways, which none of package unix's forms does.
func getsockopt(fd, level, option int, buffer []byte) error {
	size := uint32(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), uintptr(level), uintptr(option),
		uintptr(unsafe.Pointer(&buffer[0])), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return errno
	}
	return nil
}
