package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"time"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

const bystanders = 200_000

// udpRemoval times the replacement of a UDP endpoint until its flow's conntrack entry is gone.
func (t *trial) udpRemoval(ctx context.Context) error {
	endpoint := t.spare()
	if err := errors.Join(
		t.quietWith(noAudit), t.api.CreateService(ctx, fleet.UDP), t.api.CreateSlice(ctx, fleet.UDP, 0, []netip.Addr{endpoint}), fillConntrack(),
	); err != nil {
		return err
	}
	table, err := conntrack.Dial(nil)
	if err != nil {
		return err
	}
	defer table.Close()
	target := fleet.UDP.Addr()
	var latencies, costs []float64
	for port := uint16(5000); port < 5003; port++ {
		lookUp := func() error {
			_, err := table.Get(conntrack.NewFlow(unix.IPPROTO_UDP, 0, clientIP, target.Addr(), port, target.Port(), 0, 0))
			return err
		}
		if err := errors.Join(
			t.untilAll(exists(ipvs.Key{Addr: target, Protocol: ipvs.UDP}, endpoint)), t.proxy.settle(),
			t.client.Do(func() error { return sendUDP(port, target) }), t.proxy.until(lookUp),
		); err != nil {
			return err
		}
		endpoint = t.spare()
		took, cpu, err := t.timed(func() error {
			if err := t.api.SetEndpoints(ctx, fleet.UDP, endpoint); err != nil {
				return err
			}
			return t.proxy.until(func() error {
				if err := lookUp(); !errors.Is(err, unix.ENOENT) {
					return errors.Join(errors.New("the flow is still tracked"), err)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
		latencies = append(latencies, took)
		costs = append(costs, cpu)
		// After a conntrack scan, the proxy pauses for as long as the scan took.
		// Wait out that pause, or the next scan would start too late for its sample.
		time.Sleep(time.Duration(1.5 * cpu * float64(time.Millisecond)))
	}
	t.record(report.UDPRemoval, latencies...)
	t.record(report.UDPCPU, costs...)
	return nil
}

// fillConntrack opens UDP flows into a dummy device.
func fillConntrack() error {
	targets := make([]netip.AddrPort, bystanders)
	for i := range targets {
		targets[i] = netip.AddrPortFrom(netip.AddrFrom4([4]byte{198, 18, 0, byte(2 + i/50_000)}), uint16(1+i%50_000))
	}
	if err := errors.Join(
		os.WriteFile("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", []byte("3600"), 0),
		ip("link add sink up type dummy\naddr add 198.18.0.1/24 dev sink"),
	); err != nil {
		return err
	}
	if err := sendUDP(0, targets...); err != nil {
		return err
	}
	count, err := readNumber("/proc/sys/net/netfilter/nf_conntrack_count", regexp.MustCompile(`(\d+)`))
	if err == nil && count < bystanders {
		return fmt.Errorf("conntrack holds %d entries, not %d", count, bystanders)
	}
	return err
}

func sendUDP(sourcePort uint16, targets ...netip.AddrPort) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Bind(fd, &unix.SockaddrInet4{Port: int(sourcePort)}); err != nil {
		return err
	}
	for _, target := range targets {
		if err := unix.Sendto(fd, []byte{0}, 0, sockaddr(target)); err != nil {
			return err
		}
	}
	return nil
}
