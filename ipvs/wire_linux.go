package ipvs

import (
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// From <linux/ip_vs.h>, without the IPVS_ or IP_VS_ prefix.
const (
	genlName    = "IPVS"
	genlVersion = 1

	schedNameMaxLen = 16
	svcFHashed      = 0x2
	connFFwdMask    = 0x7

	cmdNewService = 1
	cmdSetService = 2
	cmdDelService = 3
	cmdGetService = 4
	cmdNewDest    = 5
	cmdSetDest    = 6
	cmdDelDest    = 7
	cmdGetDest    = 8
	cmdGetInfo    = 15

	cmdAttrService = 1
	cmdAttrDest    = 2

	svcAttrAF        = 1
	svcAttrProtocol  = 2
	svcAttrAddr      = 3
	svcAttrPort      = 4
	svcAttrFwmark    = 5
	svcAttrSchedName = 6
	svcAttrFlags     = 7
	svcAttrTimeout   = 8
	svcAttrNetmask   = 9
	svcAttrPEName    = 11
	svcAttrStats64   = 12

	destAttrAddr        = 1
	destAttrPort        = 2
	destAttrFwdMethod   = 3
	destAttrWeight      = 4
	destAttrUThresh     = 5
	destAttrLThresh     = 6
	destAttrActiveConns = 7
	destAttrInactConns  = 8
	destAttrAddrFamily  = 11
	destAttrStats64     = 12
	destAttrTunType     = 13
	destAttrTunPort     = 14
	destAttrTunFlags    = 15

	statsAttrConns    = 1
	statsAttrInPkts   = 2
	statsAttrOutPkts  = 3
	statsAttrInBytes  = 4
	statsAttrOutBytes = 5
	statsAttrCPS      = 6
	statsAttrInPPS    = 7
	statsAttrOutPPS   = 8
	statsAttrInBPS    = 9
	statsAttrOutBPS   = 10
)

var commands = [...]uint8{
	CreateVirtual: cmdNewService,
	UpdateVirtual: cmdSetService,
	DeleteVirtual: cmdDelService,
	CreateReal:    cmdNewDest,
	UpdateReal:    cmdSetDest,
	DeleteReal:    cmdDelDest,
}

// begin starts a request to IPVS.
func begin(b *nlsock.Batch, family uint16, cmd uint8, flags uint16) {
	b.BeginGeneric(family, cmd, genlVersion, flags)
}

// putOp appends the request for a valid op.
func putOp(b *nlsock.Batch, family uint16, op Op) {
	begin(b, family, commands[op.Verb], 0)
	b.Nest(cmdAttrService)
	putKey(b, op.Key)
	if op.Verb == CreateVirtual || op.Verb == UpdateVirtual {
		putSettings(b, op.Settings, op.Key.Addr.Addr().Is6())
	}
	b.End()

	if op.Verb == CreateReal || op.Verb == UpdateReal || op.Verb == DeleteReal {
		b.Nest(cmdAttrDest)
		b.Uint16(destAttrAddrFamily, uint16(nlsock.AddressFamily(op.Real.Addr())))
		b.Addr(destAttrAddr, op.Real.Addr())
		b.BigUint16(destAttrPort, op.Real.Port())
		if op.Verb != DeleteReal {
			b.Uint32(destAttrFwdMethod, uint32(op.Forwarding))
			b.Uint32(destAttrWeight, op.Weight)
			b.Uint32(destAttrUThresh, op.UpperThreshold)
			b.Uint32(destAttrLThresh, 0)
			if e := op.Encapsulation; e != (Encapsulation{}) {
				b.Uint8(destAttrTunType, e.Type)
				b.BigUint16(destAttrTunPort, e.Port)
				b.Uint16(destAttrTunFlags, e.Flags)
			}
		}
		b.End()
	}
}

func putKey(b *nlsock.Batch, key Key) {
	b.Uint16(svcAttrAF, uint16(nlsock.AddressFamily(key.Addr.Addr())))
	if key.Fwmark != 0 {
		b.Uint32(svcAttrFwmark, key.Fwmark)
		return
	}
	b.Uint16(svcAttrProtocol, uint16(key.Protocol))
	b.Addr(svcAttrAddr, key.Addr.Addr())
	b.BigUint16(svcAttrPort, key.Addr.Port())
}

func putSettings(b *nlsock.Batch, s Settings, ipv6 bool) {
	b.String(svcAttrSchedName, s.Scheduler)
	if s.Engine != "" {
		b.String(svcAttrPEName, s.Engine)
	}
	var flags [8]byte // struct ip_vs_flags: the flags, then a mask of the flags to change
	binary.NativeEndian.PutUint32(flags[:4], uint32(s.Flags))
	binary.NativeEndian.PutUint32(flags[4:], math.MaxUint32)
	b.Bytes(svcAttrFlags, flags[:])
	b.Uint32(svcAttrTimeout, s.Timeout)

	// The netmask attribute is a mask for IPv4, but a prefix length for IPv6 (ip_vs_add_service).
	switch {
	case ipv6 && s.Netmask.IsValid():
		ones, _ := net.IPMask(s.Netmask.AsSlice()).Size()
		b.Uint32(svcAttrNetmask, uint32(ones))
	case ipv6:
		b.Uint32(svcAttrNetmask, 128)
	case s.Netmask.IsValid():
		b.Addr(svcAttrNetmask, s.Netmask)
	default:
		b.Uint32(svcAttrNetmask, math.MaxUint32)
	}
}

func decodeVirtualServer(payload []byte) (VirtualServer, error) {
	var (
		vs            VirtualServer
		af, port      uint16
		addr, netmask []byte
	)
	for attr, value := range nlsock.Attrs(nlsock.Find(nlsock.Skip(payload, unix.GENL_HDRLEN), cmdAttrService)) {
		switch attr {
		case svcAttrAF:
			af = nlsock.Uint16(value)
		case svcAttrProtocol:
			vs.Key.Protocol = Protocol(nlsock.Uint16(value))
		case svcAttrAddr:
			addr = value
		case svcAttrPort:
			port = nlsock.BigUint16(value)
		case svcAttrFwmark:
			vs.Key.Fwmark = nlsock.Uint32(value)
		case svcAttrSchedName:
			vs.Settings.Scheduler = nlsock.String(value)
		case svcAttrFlags:
			vs.Settings.Flags = Flags(nlsock.Uint32(value)) &^ svcFHashed
		case svcAttrTimeout:
			vs.Settings.Timeout = nlsock.Uint32(value)
		case svcAttrNetmask:
			netmask = value
		case svcAttrPEName:
			vs.Settings.Engine = nlsock.String(value)
		case svcAttrStats64:
			vs.Stats = decodeStats(value)
		}
	}
	if vs.Key.Fwmark != 0 {
		addr = net.IPv6unspecified
	}
	vip := decodeAddr(af, addr)
	if !vip.IsValid() {
		return VirtualServer{}, fmt.Errorf("%w: a virtual server without an address", nlsock.ErrMalformed)
	}
	vs.Key.Addr = netip.AddrPortFrom(vip, port)
	vs.Settings.Netmask = decodeNetmask(af, netmask)
	return vs, nil
}

func decodeRealServer(payload []byte) (RealServer, error) {
	var (
		rs       RealServer
		af, port uint16
		addr     []byte
	)
	for attr, value := range nlsock.Attrs(nlsock.Find(nlsock.Skip(payload, unix.GENL_HDRLEN), cmdAttrDest)) {
		switch attr {
		case destAttrAddrFamily:
			af = nlsock.Uint16(value)
		case destAttrAddr:
			addr = value
		case destAttrPort:
			port = nlsock.BigUint16(value)
		case destAttrFwdMethod:
			rs.Forwarding = Forwarding(nlsock.Uint32(value) & connFFwdMask)
		case destAttrWeight:
			rs.Weight = nlsock.Uint32(value)
		case destAttrUThresh:
			rs.UpperThreshold = nlsock.Uint32(value)
		case destAttrLThresh:
			rs.LowerThreshold = nlsock.Uint32(value)
		case destAttrActiveConns:
			rs.Active = nlsock.Uint32(value)
		case destAttrInactConns:
			rs.Inactive = nlsock.Uint32(value)
		case destAttrTunType:
			rs.Encapsulation.Type = nlsock.Uint8(value)
		case destAttrTunPort:
			rs.Encapsulation.Port = nlsock.BigUint16(value)
		case destAttrTunFlags:
			rs.Encapsulation.Flags = nlsock.Uint16(value)
		case destAttrStats64:
			rs.Stats = decodeStats(value)
		}
	}
	rs.Addr = netip.AddrPortFrom(decodeAddr(af, addr), port)
	if !rs.Addr.IsValid() {
		return RealServer{}, fmt.Errorf("%w: a real server without an address", nlsock.ErrMalformed)
	}
	return rs, nil
}

func decodeStats(attrs []byte) Stats {
	var v [statsAttrOutBPS + 1]uint64
	for attr, value := range nlsock.Attrs(attrs) {
		if int(attr) < len(v) {
			v[attr] = nlsock.Uint64(value)
		}
	}
	return Stats{
		Connections: v[statsAttrConns],
		PacketsIn:   v[statsAttrInPkts],
		PacketsOut:  v[statsAttrOutPkts],
		BytesIn:     v[statsAttrInBytes],
		BytesOut:    v[statsAttrOutBytes],

		ConnectionRate: v[statsAttrCPS],
		PacketRateIn:   v[statsAttrInPPS],
		PacketRateOut:  v[statsAttrOutPPS],
		ByteRateIn:     v[statsAttrInBPS],
		ByteRateOut:    v[statsAttrOutBPS],
	}
}

// decodeAddr reads a union nf_inet_addr, which is 16 bytes for both families.
func decodeAddr(af uint16, raw []byte) netip.Addr {
	switch {
	case af == unix.AF_INET && len(raw) >= 4:
		return netip.AddrFrom4([4]byte(raw))
	case af == unix.AF_INET6 && len(raw) >= 16:
		return netip.AddrFrom16([16]byte(raw))
	}
	return netip.Addr{}
}

// decodeNetmask returns the zero address if the netmask covers the whole address.
func decodeNetmask(af uint16, raw []byte) netip.Addr {
	switch value := nlsock.Uint32(raw); {
	case af == unix.AF_INET && value != math.MaxUint32:
		return decodeAddr(af, raw)
	case af == unix.AF_INET6 && value < 128:
		return decodeAddr(af, net.CIDRMask(int(value), 128))
	}
	return netip.Addr{}
}
