package ipvs

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// A Summary is the part of an IPv4 virtual server's state that is cheap to read: its settings and its number of real servers.
type Summary struct {
	Key Key
	// Settings has neither Netmask nor Engine.
	Settings    Settings
	RealServers int
}

// The socket options of <linux/ip_vs.h>, and their structs.
const (
	soGetInfo     = 0x481
	soGetServices = soGetInfo + 1
)

type getInfo struct{ version, size, services uint32 }

type serviceEntry struct {
	protocol                           uint16
	_                                  uint16
	addr                               [4]byte
	port                               [2]byte
	fwmark                             uint32
	scheduler                          [16]byte
	flags, timeout, netmask, realCount uint32
	_                                  [7]uint64 // the statistics
}

// Summaries lists the IPv4 virtual servers. It uses the socket option IP_VS_SO_GET_SERVICES,
// because netlink cannot count real servers and takes several times as long for the list.
// The buffer is sized first, so a virtual server that is created during the call may push another out of the result.
func (c *Client) Summaries() ([]Summary, error) {
	entries, err := serviceEntries()
	if err != nil {
		return nil, fmt.Errorf("count real servers: %w", err)
	}
	summaries := make([]Summary, 0, len(entries))
	scheduler := ""
	for i := range entries {
		e := &entries[i]
		key := Key{Addr: netip.AddrPortFrom(netip.AddrFrom4(e.addr), binary.BigEndian.Uint16(e.port[:])), Protocol: Protocol(e.protocol)}
		if e.fwmark != 0 {
			key = MarkKey(e.fwmark, false)
		} else if e.protocol == 0 {
			continue // an unused entry of the buffer
		}
		if name, _, _ := bytes.Cut(e.scheduler[:], []byte{0}); string(name) != scheduler {
			scheduler = string(name)
		}
		summaries = append(summaries, Summary{
			Key:         key,
			Settings:    Settings{Scheduler: scheduler, Flags: Flags(e.flags) &^ svcFHashed, Timeout: e.timeout},
			RealServers: int(e.realCount),
		})
	}
	return summaries, nil
}

func serviceEntries() ([]serviceEntry, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	var info getInfo
	err = nlsock.Getsockopt(fd, unix.IPPROTO_IP, soGetInfo, unsafe.Slice((*byte)(unsafe.Pointer(&info)), unsafe.Sizeof(info)))
	if err != nil || info.services == 0 {
		return nil, err
	}
	// struct ip_vs_get_services starts with the number of entries, padded to 8 bytes. The entries follow.
	const entrySize = unsafe.Sizeof(serviceEntry{})
	words := make([]uint64, 1+uintptr(info.services)*entrySize/8)
	buffer := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words)) // allocated as words, to align the entries
	binary.NativeEndian.PutUint32(buffer, info.services)
	err = nlsock.Getsockopt(fd, unix.IPPROTO_IP, soGetServices, buffer)
	return unsafe.Slice((*serviceEntry)(unsafe.Pointer(&words[1])), info.services), err
}
