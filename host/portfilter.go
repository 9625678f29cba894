package host

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// PortRange is the ports from First to Last, both included, of one protocol.
type PortRange struct {
	Protocol    ipvs.Protocol
	First, Last uint16
}

// AllPorts returns every port of TCP, UDP and SCTP.
func AllPorts() []PortRange {
	return []PortRange{{ipvs.TCP, 0, math.MaxUint16}, {ipvs.UDP, 0, math.MaxUint16}, {ipvs.SCTP, 0, math.MaxUint16}}
}

// maxFilterRanges limits the length of a filter, which the kernel runs for each socket.
const maxFilterRanges = 32

// joinNearest returns at most maxFilterRanges ranges that cover the given ones. It keeps the widest gaps between them.
// The given ranges must be sorted and of one protocol, and must not overlap.
func joinNearest(ranges []PortRange) []PortRange {
	if len(ranges) <= maxFilterRanges {
		return ranges
	}
	starts := make([]int, len(ranges)-1) // the indexes of the ranges that have a gap before them
	for i := range starts {
		starts[i] = i + 1
	}
	gapBefore := func(i int) uint16 { return ranges[i].First - ranges[i-1].Last }
	slices.SortFunc(starts, func(a, b int) int { return cmp.Compare(gapBefore(b), gapBefore(a)) })
	starts = append(starts[:maxFilterRanges-1], 0, len(ranges))
	slices.Sort(starts)

	joined := make([]PortRange, maxFilterRanges)
	for i := range joined {
		joined[i] = ranges[starts[i]]
		joined[i].Last = ranges[starts[i+1]-1].Last
	}
	return joined
}

// From <linux/inet_diag.h>.
const (
	inetDiagReqBytecode = 1

	inetDiagBCJump         = 1
	inetDiagBCSourcePortGE = 2
	inetDiagBCSourcePortLE = 3

	sizeofInetDiagBCOp = 4
)

// portFilter returns inet_diag bytecode that accepts the sockets whose own port lies in one of the sorted ranges.
//
// An operation has two distances: it jumps forward by "yes" bytes if its test passes, and otherwise by "no" bytes.
// A jump to the end of the code accepts the socket, and a jump to one operation past the end rejects it.
// See inet_diag_bc_run in net/ipv4/inet_diag.c.
func portFilter(ranges []PortRange) []byte {
	const (
		op        = sizeofInetDiagBCOp
		compare   = 2 * op         // the port is in the "no" field of a second operation
		rangeSize = 2*compare + op // two comparisons and a jump
	)
	size := len(ranges)*rangeSize + op
	code := make([]byte, 0, size)
	add := func(operation, yes uint8, no int) {
		code = binary.NativeEndian.AppendUint16(append(code, operation, yes), uint16(no))
	}
	toEnd := func() int { return size - len(code) }
	for _, r := range ranges {
		add(inetDiagBCSourcePortGE, compare, toEnd()+op) // a lower port is in no later range either
		add(0, 0, int(r.First))
		add(inetDiagBCSourcePortLE, compare, compare+op) // a higher port goes on to the next range
		add(0, 0, int(r.Last))
		add(inetDiagBCJump, op, toEnd()) // a jump always uses "no"
	}
	add(inetDiagBCJump, op, toEnd()+op)
	return code
}
