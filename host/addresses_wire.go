package host

import (
	"encoding/binary"
	"math"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// offsetIndex is the offset of the interface index, in both struct ifaddrmsg and struct ifinfomsg.
const offsetIndex = 4

// withoutNewAddressesOn returns a socket filter that drops the RTM_NEWADDR messages of one device.
// BPF loads values as big-endian, but netlink uses host byte order, so the constants are converted.
func withoutNewAddressesOn(device uint32) []unix.SockFilter {
	const offsetType = 4 // in struct nlmsghdr
	newAddr := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, unix.RTM_NEWADDR))
	index := binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, device))
	return []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_H | unix.BPF_ABS, K: offsetType},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: uint32(newAddr), Jf: 3},
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: unix.SizeofNlMsghdr + offsetIndex},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: index, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: math.MaxUint32},
	}
}

func decodeLink(payload []byte) (index uint32, name string) {
	attrs := nlsock.Skip(payload, unix.SizeofIfInfomsg)
	return nlsock.Uint32(nlsock.Skip(payload, offsetIndex)), nlsock.String(nlsock.Find(attrs, unix.IFLA_IFNAME))
}

func decodeAddress(payload []byte) (assignment, bool) {
	found, _ := nlsock.DecodeAddress(payload) // after an error the address is zero, which assignmentOf refuses
	return assignmentOf(found)
}

// assignmentOf converts an address, and returns false if the watcher ignores that address.
// Link-local IPv6 addresses are ignored because every pod's device has one.
func assignmentOf(found nlsock.Address) (assignment, bool) {
	if addr := found.Prefix.Addr(); !addr.IsValid() || addr.Is4In6() || addr.Is6() && addr.IsLinkLocalUnicast() {
		return assignment{}, false
	}
	return assignment{device: found.Device, prefix: found.Prefix}, true
}
