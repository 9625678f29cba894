package direct

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/sysctl"
)

// scheduleICMPPath is the sysctl that makes IPVS schedule an ICMP error about a connection that IPVS does not know.
// Under equal-cost routing, a router's "fragmentation needed" can arrive at any node, and only this sysctl gets it to the right pod.
// The sysctl covers both IP families, so it stays on while either family has a Device.
const scheduleICMPPath = "/proc/sys/net/ipv4/vs/schedule_icmp"

func schedulesICMP() bool {
	value, err := os.ReadFile(scheduleICMPPath)
	return err == nil && string(value) == "1\n"
}

func startSchedulingICMP() error {
	return os.WriteFile(sysctl.WritePath("/", scheduleICMPPath), []byte("1\n"), 0)
}

// stopSchedulingICMP turns the sysctl off, unless the other IP family still has a device.
func (d Device) stopSchedulingICMP() error {
	other, err := Device{IPv6: !d.IPv6}.find()
	if err != nil || other != nil || !schedulesICMP() {
		return err
	}
	// An unprivileged container cannot write the sysctl. That must not stop the deletion of the device.
	return nlsock.Ignore(os.WriteFile(sysctl.WritePath("/", scheduleICMPPath), []byte("0\n"), 0), unix.EROFS, unix.EACCES)
}
