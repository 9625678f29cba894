package dump

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// writeIPVSAdm prints what "ipvsadm -Sn" does, as of version 1.31.
func writeIPVSAdm(out io.Writer, servers []virtualServer) {
	slices.SortStableFunc(servers, func(a, b virtualServer) int {
		return cmp.Or(
			int(int32(a.Key.Fwmark-b.Key.Fwmark)),
			cmp.Compare(a.Key.Addr.Addr().BitLen(), b.Key.Addr.Addr().BitLen()),
			cmp.Compare(a.Key.Protocol, b.Key.Protocol),
			compareWrapping(a.Key.Addr, b.Key.Addr))
	})
	for _, server := range servers {
		name := serviceOption(server.Key)
		_, _ = fmt.Fprintf(out, "-A %s%s\n", name, settingsOptions(server.Settings))
		slices.SortStableFunc(server.reals, func(a, b realServer) int { return compareWrapping(a.Addr, b.Addr) })
		for _, r := range server.reals {
			_, _ = fmt.Fprintf(out, "-a %s -r %s %s\n", name, r.Addr, realOptions(r.RealServer))
		}
	}
}

// compareWrapping orders addresses as ipvsadm does, by the signed difference of
// their 32-bit words. That puts 192.168.0.1 before 10.96.0.1.
func compareWrapping(a, b netip.AddrPort) int {
	x := a.Addr().As16()
	y := b.Addr().As16()
	for i := 0; i < len(x); i += 4 {
		if difference := int32(binary.BigEndian.Uint32(x[i:]) - binary.BigEndian.Uint32(y[i:])); difference != 0 {
			return int(difference)
		}
	}
	return cmp.Compare(a.Port(), b.Port())
}

func serviceOption(key ipvs.Key) string {
	switch {
	case key.Fwmark != 0 && key.Addr.Addr().Is6():
		return fmt.Sprintf("-f %d -6", int32(key.Fwmark))
	case key.Fwmark != 0:
		return fmt.Sprintf("-f %d", int32(key.Fwmark))
	case key.Protocol == ipvs.UDP:
		return "-u " + key.Addr.String()
	case key.Protocol == ipvs.SCTP:
		return "--sctp-service " + key.Addr.String()
	default:
		return "-t " + key.Addr.String()
	}
}

func settingsOptions(settings ipvs.Settings) string {
	text := " -s " + settings.Scheduler
	if settings.Flags&ipvs.Persistent != 0 {
		text += fmt.Sprintf(" -p %d", settings.Timeout)
		if mask := settings.Netmask; mask.Is4() {
			text += " -M " + mask.String()
		} else if mask.Is6() {
			ones, _ := net.IPMask(mask.AsSlice()).Size()
			text += fmt.Sprintf(" -M %d", ones)
		}
	}
	if settings.Engine != "" {
		text += " --pe " + settings.Engine
	}
	if settings.Flags&ipvs.OnePacket != 0 {
		text += " -o"
	}
	if len(ipvs.SchedulerFlagNames(settings)) > 0 {
		if ipvs.SchedulerHasFlags(settings.Scheduler) {
			settings.Flags &^= ipvs.Sched3 // ipvsadm has no name for it there
		}
		text += " -b " + strings.Join(ipvs.SchedulerFlagNames(settings), ",")
	}
	return text
}

func realOptions(server ipvs.RealServer) string {
	switch server.Forwarding {
	case ipvs.Masquerade:
		return fmt.Sprintf("-m -w %d", server.Weight)
	case ipvs.Tunnel:
		return fmt.Sprintf("-i -w %d %s", server.Weight, tunnelOptions(server.Encapsulation))
	default:
		return fmt.Sprintf("-g -w %d", server.Weight)
	}
}

func tunnelOptions(e ipvs.Encapsulation) string {
	// From <linux/ip_vs.h>.
	const (
		typeGUE, typeGRE         = 1, 2
		checksum, remoteChecksum = 1, 2
	)
	sum := "--tun-nocsum"
	switch e.Flags {
	case checksum:
		sum = "--tun-csum"
	case remoteChecksum:
		sum = "--tun-remcsum"
	}
	switch e.Type {
	case typeGUE:
		return fmt.Sprintf("--tun-type gue --tun-port %d %s", e.Port, sum)
	case typeGRE:
		return "--tun-type gre " + sum
	default:
		return "--tun-type ipip"
	}
}
