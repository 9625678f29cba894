package proxier

import (
	"cmp"
	"context"
	"maps"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// tunnel is one family's device and rules for direct server return.
type tunnel struct {
	ipv6  bool
	state tunnelState
	users int // the plans and the frontends that need it
	// deviceRight is set while the device is known to be as the state calls for.
	deviceRight bool

	// sources are the elements that are counted for the Nodes, as sourcesOf knew them.
	sources   []netfilter.Element
	sourcesOf *plan.Node
}

// tunnelState is the life cycle of a tunnel: off → on ⇄ lingering, and on → off.
type tunnelState uint8

const (
	tunnelOff tunnelState = iota
	tunnelOn
	tunnelLingering // no Service needs it, but connections may; each audit looks again
)

func (o *sharedObjects) allTunnels() []*tunnel {
	if o.ipv6 {
		return []*tunnel{&o.tunnels.IPv4, &o.tunnels.IPv6}
	}
	return []*tunnel{&o.tunnels.IPv4}
}

// count notes that a user has come, with 1, or gone, with -1.
func (t *tunnel) count(change int) {
	t.users += change
	if t.users > 0 {
		t.deviceRight = t.deviceRight && t.state != tunnelOff
		t.state = tunnelOn
	}
}

func (t *tunnel) rules(cfg *config.Config, node *plan.Node) netfilter.Tunnel {
	if t.state == tunnelOff {
		return netfilter.Tunnel{}
	}
	return netfilter.Tunnel{On: true, GUE: cfg.DirectForwarding == config.DirectGUE, Source: node.Source(t.ipv6)}
}

// adoptTunnels keeps an earlier proxy's rules until the first sync has shown whether they are needed.
func (o *sharedObjects) adoptTunnels(cfg *config.Config) error {
	for _, t := range o.allTunnels() {
		use, err := o.kernel.Tunnels.Use(t.ipv6)
		if err != nil {
			return err
		}
		t.state = tunnelOff
		if use != netfilter.NoTunnel && cfg.DirectForwarding != config.DirectOff {
			t.state = tunnelOn
		}
	}
	return nil
}

// keepTunnels brings the devices, and the list of those who may send to them, in line with the plans.
func (o *sharedObjects) keepTunnels(r *round, node *plan.Node) {
	o.knowsNodes = node.Peers.Known
	for _, t := range o.allTunnels() {
		of := node
		write := o.kernel.Tunnels.Ensure
		if t.state == tunnelOff {
			of = nil
			write = o.kernel.Tunnels.Delete
		}
		if of != t.sourcesOf {
			old := t.sources
			t.sources = nil
			t.sourcesOf = of
			if of != nil {
				for _, addr := range node.TunnelSources(t.ipv6) {
					t.sources = append(t.sources, addrElement(netfilter.Nodes, addr))
				}
			}
			o.countElements(t.sources, 1)
			o.countElements(old, -1)
		}
		if t.deviceRight {
			continue
		}
		if err := write(t.ipv6); err != nil {
			o.failedTunnels.add(t, err)
			r.fail(metrics.Addresses, nil, o.failedTunnels.backoffs[t])
		} else {
			o.failedTunnels.remove(t)
			t.deviceRight = true
		}
	}
}

// deliveryGrace is how long a frontend that is no longer direct takes new flows from the nodes that have yet to learn of that.
const deliveryGrace = 2 * time.Minute

// tunnelStillNeeds reports whether an unwanted element must stay for now.
func (o *sharedObjects) tunnelStillNeeds(e netfilter.Element, now time.Time) bool {
	if e.Set != netfilter.DeliverTo {
		return e.Set == netfilter.Nodes && !o.knowsNodes // those that an earlier proxy knew
	}
	if server := o.servers.byKey[e.Key]; server == nil || server.want == nil || server.want.Receives || !serves(server.want, e.Target) {
		return false
	}
	o.deliveredUntil[e] = cmp.Or(o.deliveredUntil[e], now.Add(deliveryGrace))
	return now.Before(o.deliveredUntil[e])
}

// endTunnels has the next sync remove those that nothing needs.
func (o *sharedObjects) endTunnels(r *round) {
	maps.DeleteFunc(o.deliveredUntil, func(e netfilter.Element, _ time.Time) bool {
		return o.elements.users(e) > 0 || o.elements.state(e) == absent
	})
	for _, t := range o.allTunnels() {
		if t.state != tunnelOn || t.users > 0 {
			continue
		}
		use, err := o.kernel.Tunnels.Use(t.ipv6)
		o.report.failed(metrics.Rules, err)
		if err != nil || use == netfilter.TunnelInUse {
			t.state = tunnelLingering
		} else {
			t.state = tunnelOff
			t.deviceRight = false
			r.again = true
		}
	}
}

// reviewTunnels follows an audit: connections may have ended, and a missing module may have come.
func (t *serviceTable) reviewTunnels(r *round) {
	for _, tunnel := range t.shared.allTunnels() {
		if tunnel.state == tunnelLingering {
			tunnel.state = tunnelOn
		}
	}
}

// auditTunnels is the watchdog's, since udev may give a new device the machine's rp_filter just after we have set ours.
func (r worker) auditTunnels(ctx context.Context, families []bool) error {
	for _, ipv6 := range families {
		if intact, err := r.kernel.Tunnels.Intact(ipv6); err != nil {
			return err
		} else if !intact {
			r.post(ctx, tunnelDamaged{ipv6}.apply)
		}
	}
	return nil
}

// tunnelFamilies returns those that should have a device by now.
func (o *sharedObjects) tunnelFamilies() (families []bool) {
	for _, t := range o.allTunnels() {
		if t.state != tunnelOff && t.deviceRight {
			families = append(families, t.ipv6)
		}
	}
	return families
}

type tunnelDamaged struct{ ipv6 bool }

func (d tunnelDamaged) apply(p *Proxier) {
	if t := p.shared.tunnels.Of(d.ipv6); t.state != tunnelOff && t.deviceRight {
		t.deviceRight = false
		p.repaired(metrics.Addresses, 1, "the tunnel's device")
		p.wake.Raise()
	}
}
