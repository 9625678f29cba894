// Package direct is direct server return. The node that a client's packet reaches first wraps the packet in a tunnel header
// and sends it to an endpoint's node, and the endpoint replies straight to the client. docs/direct-server-return.md is its
// manual.
//
// This package has the tunnel's device (device*.go), its rules (rules*.go) and the life cycle of both (this file). Package
// plan decides which frontends (a Service's address, port and protocol) are direct. The proxier writes their real servers,
// and keeps them sorted by address.
package direct

import (
	"context"
	"errors"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Kernel is what the Feature needs of the kernel, for the IP family that each call names.
type Kernel interface {
	Device(ipv6 bool) feature.Device
	Use(ipv6 bool) (TunnelUse, error)
}

// Feature keeps a tunnel in each IP family for as long as a Service or a connection needs it. While neither needs a tunnel,
// the Feature has no device, no rule and no set.
type Feature struct {
	feature.Base
	kernel     Kernel
	forwarding config.DirectForwarding
	loop       feature.Loop

	tunnels []*tunnel
	// deliverUntil has the end of DeliveryGrace for each element of DeliverTo that is kept for that reason.
	deliverUntil map[netfilter.Element]time.Time
}

// tunnel is one IP family's device and rules.
type tunnel struct {
	ipv6   bool
	device feature.Device
	state  tunnelState
	users  int // how many plans need it

	// sources are the elements of the set Nodes that this tunnel has asked for, through CountElement. sourcesOf is the
	// plan.Node from which they were computed.
	sources   []netfilter.Element
	sourcesOf *plan.Node
}

// tunnelState is the life cycle of a tunnel: off → on ⇄ lingering, and on → off.
type tunnelState uint8

const (
	tunnelOff tunnelState = iota
	tunnelOn
	// tunnelLingering is for a tunnel that no Service needs, but that may still carry connections. Its use is read from the
	// kernel again after each audit, the check of the kernel's state once in each syncPeriod.
	tunnelLingering
)

// New returns the Feature. withIPv6 is set if the kernel can proxy that family too.
func New(kernel Kernel, forwarding config.DirectForwarding, withIPv6 bool) *Feature {
	f := &Feature{kernel: kernel, forwarding: forwarding, deliverUntil: map[netfilter.Element]time.Time{}}
	f.tunnels = append(f.tunnels, &tunnel{device: kernel.Device(false)})
	if withIPv6 {
		f.tunnels = append(f.tunnels, &tunnel{ipv6: true, device: kernel.Device(true)})
	}
	return f
}

// Start keeps an earlier proxy's tunnels, until the first sync has shown whether they are needed. Under
// --direct-forwarding=off it keeps none.
func (f *Feature) Start(_ context.Context, loop feature.Loop) error {
	f.loop = loop
	for _, t := range f.tunnels {
		use, err := f.kernel.Use(t.ipv6)
		if err != nil {
			return err
		}
		t.state = tunnelOff
		if use != NoTunnel && f.forwarding != config.DirectOff {
			t.state = tunnelOn
		}
	}
	return nil
}

// BeforeWrites turns a tunnel on when the first plan needs it, and updates the set of the nodes that may send to it. After
// an audit it also turns a lingering tunnel on, so that AfterWrites reads its use again.
func (f *Feature) BeforeWrites(sync *feature.Sync) {
	for _, t := range f.tunnels {
		for _, change := range sync.Planned {
			if *change.New.Tunnels.Of(t.ipv6) {
				t.users++
			}
			if *change.Old.Tunnels.Of(t.ipv6) {
				t.users--
			}
		}
		if t.users > 0 || t.state == tunnelLingering && sync.FollowsAudit {
			t.state = tunnelOn
		}
		f.countSources(t)
	}
}

// countSources makes the set Nodes hold the addresses from which nodes send by tunnel. It asks for no address of a family
// whose tunnel is off.
func (f *Feature) countSources(t *tunnel) {
	var node *plan.Node
	if t.state != tunnelOff {
		node = f.loop.Node()
	}
	if node == t.sourcesOf {
		return
	}
	old := t.sources
	t.sources = nil
	t.sourcesOf = node
	if node != nil {
		for _, addr := range node.TunnelSources(t.ipv6) {
			t.sources = append(t.sources, netfilter.AddressElement(Nodes, addr))
		}
	}
	for _, element := range t.sources {
		f.loop.CountElement(element, 1)
	}
	for _, element := range old {
		f.loop.CountElement(element, -1)
	}
}

// Devices returns each IP family's device. A device is marked as wanted unless its tunnel is off.
func (f *Feature) Devices() []feature.DeviceWish {
	wishes := make([]feature.DeviceWish, len(f.tunnels))
	for i, t := range f.tunnels {
		wishes[i] = feature.DeviceWish{Device: t.device, Wanted: t.state != tunnelOff}
	}
	return wishes
}

// Rules returns nil while both tunnels are off.
func (f *Feature) Rules() netfilter.Extension {
	var rules plan.PerFamily[Tunnel]
	for _, t := range f.tunnels {
		if t.state != tunnelOff {
			*rules.Of(t.ipv6) = Tunnel{On: true, GUE: f.forwarding == config.DirectGUE, Source: f.loop.Node().Source(t.ipv6)}
		}
	}
	if !rules.IPv4.On && !rules.IPv6.On {
		return nil
	}
	return Rules(rules)
}

// AfterWrites has the next sync remove a tunnel that neither a plan nor a connection needs.
func (f *Feature) AfterWrites(sync *feature.Sync) {
	f.forgetEndedDeliveries()
	if sync.HasBacklog {
		return // a virtual server that has not been updated yet may still be direct
	}
	for _, t := range f.tunnels {
		if t.state != tunnelOn || t.users > 0 {
			continue
		}
		use, err := f.kernel.Use(t.ipv6)
		f.loop.Report().Failed(metrics.Rules, err)
		if err != nil || use == TunnelInUse {
			t.state = tunnelLingering
		} else {
			t.state = tunnelOff
			sync.Again = true
		}
	}
}

// CleanUp deletes both families' devices, and the GUE port with them.
func (*Feature) CleanUp() error {
	return errors.Join(Device{GUE: true}.Delete(), Device{IPv6: true, GUE: true}.Delete())
}
