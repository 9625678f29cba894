package explain

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file has the phrases that the explanation shares with the dump's other outputs.

// Endpoint names an endpoint, as in "web-1 (10.244.1.1:8080 on node1)".
func Endpoint(endpoint plan.Endpoint) string {
	if slices.ContainsFunc(MadeUpEndpoints, func(p netip.Prefix) bool { return p.Contains(endpoint.Addr.Addr()) }) {
		return endpoint.Origin.Pod + " (predicted)"
	}
	name := RealServer(endpoint.Addr)
	if node := endpoint.Origin.Node; node != "" {
		name += " on " + node
	}
	if pod := endpoint.Origin.Pod; pod != "" {
		return pod + " (" + name + ")"
	}
	return name
}

// RealServer spells the address of an endpoint or a real server. It leaves out port 0, which stands for no one port.
func RealServer(addr netip.AddrPort) string {
	if addr.Port() == 0 {
		return addr.Addr().String()
	}
	return addr.String()
}

// Settings describes a virtual server's settings, as in "mh (mh-fallback, affinity 60s)".
func Settings(settings ipvs.Settings) string {
	if words := Extras(settings); len(words) > 0 {
		return settings.Scheduler + " (" + strings.Join(words, ", ") + ")"
	}
	return settings.Scheduler
}

// Extras describes a virtual server's settings other than its scheduler, such as flags and affinity.
func Extras(settings ipvs.Settings) []string {
	words := ipvs.SchedulerFlagNames(settings)
	if settings.Flags&ipvs.Persistent != 0 {
		words = append(words, fmt.Sprintf("affinity %ds", settings.Timeout))
	}
	if settings.Netmask.IsValid() {
		words = append(words, "netmask "+settings.Netmask.String())
	}
	if settings.Engine != "" {
		words = append(words, "engine "+settings.Engine)
	}
	if settings.Flags&ipvs.OnePacket != 0 {
		words = append(words, "one packet")
	}
	return words
}

// Failure returns the end of a sentence that starts with "a write to the kernel".
func Failure(failed output.FailedWrite) string {
	outcome := "The Service has been programmed since then"
	if failed.Pending {
		outcome = "The proxy is still retrying"
	}
	return fmt.Sprintf("failed at %s: %s. %s.", Moment(failed.Time), failed.Error, outcome)
}

// Clock returns the time of day, in UTC.
func Clock(t time.Time) string { return t.UTC().Format(time.TimeOnly) + " UTC" }

// Moment returns the time of day of a past moment, and how long ago that was.
func Moment(t time.Time) string { return fmt.Sprintf("%s (%v ago)", Clock(t), Age(t)) }

// Age returns the whole seconds since t.
func Age(t time.Time) time.Duration { return max(0, time.Since(t).Truncate(time.Second)) }

// either joins words as in "a, b or c".
func either(words []string) string {
	last := len(words) - 1
	if last == 0 {
		return words[0]
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

func count(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
