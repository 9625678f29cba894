package ipvs

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
)

// scheduleICMPPath has IPVS pick a real server for an ICMP error about a connection that it does not know.
// Under equal-cost routing, that is how a router's "fragmentation needed" reaches a direct connection's pod.
// It holds for both families, and is on while either has a TunnelDevice.
const scheduleICMPPath = "/proc/sys/net/ipv4/vs/schedule_icmp"

func schedulesICMP() bool {
	value, err := os.ReadFile(scheduleICMPPath)
	return err == nil && string(value) == "1\n"
}

func startSchedulingICMP() error {
	return os.WriteFile(sysctl.WritePath("/", scheduleICMPPath), []byte("1\n"), 0)
}

// stopSchedulingICMP does nothing while the other family has a device.
func (d TunnelDevice) stopSchedulingICMP() error {
	other, err := TunnelDevice{IPv6: !d.IPv6}.find()
	if err != nil || other != nil || !schedulesICMP() {
		return err
	}
	// An unprivileged container can delete the device all the same.
	return nlsock.Ignore(os.WriteFile(sysctl.WritePath("/", scheduleICMPPath), []byte("0\n"), 0), unix.EROFS, unix.EACCES)
}
