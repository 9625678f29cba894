package netfilter

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// earlyRules describes the routing rules that come before the table of local addresses, and could route a Service's packets away from IPVS.
// sortEarlyRules says which rules are left out.
type earlyRules struct {
	// devices are the routed devices: a rule routes all their packets by another table. routed.go serves their clients.
	devices []string
	// others are the priorities of the remaining rules that could route a Service's packets away from IPVS.
	others []int
}

func readEarlyRules(f nft.Family) (earlyRules, error) {
	rules, err := netlink.RuleList(int(f.Number)) // NFPROTO_IPV4 and NFPROTO_IPV6 equal AF_INET and AF_INET6
	switch {
	case errors.Is(err, unix.EAFNOSUPPORT), errors.Is(err, unix.EOPNOTSUPP):
		return earlyRules{}, nil // the kernel has no policy routing
	case err != nil:
		return earlyRules{}, fmt.Errorf("list the routing rules of family %s: %w", f, err)
	}
	return sortEarlyRules(rules), nil
}

// sortEarlyRules picks out the rules that could route a Service's packets away from IPVS. rules must be in the kernel's order.
func sortEarlyRules(rules []netlink.Rule) earlyRules {
	var early earlyRules
	for _, rule := range rules {
		anyDestination := !rule.Invert && rule.Dst == nil && rule.Dport == nil && rule.Sport == nil && rule.IPProto == 0 && rule.Mark == 0
		switch {
		case rule.Table == unix.RT_TABLE_LOCAL && anyDestination && rule.Src == nil && rule.IifName == "":
			return early
		case rule.Table == unix.RT_TABLE_LOCAL, rule.Table == unix.RT_TABLE_UNSPEC:
			// This rule leads to IPVS, or looks up no table of its own.
		case !rule.Invert && (rule.Mark != 0 || rule.IifName == "lo" || rule.OifName != ""):
			// This rule is for another program's marked packets, or for this node's own. IPVS sees the node's packets whatever their route.
		case anyDestination && rule.IifName != "" && rule.Src == nil && rule.Tos == 0:
			if !slices.Contains(early.devices, rule.IifName) {
				early.devices = append(early.devices, rule.IifName)
			}
		default:
			early.others = append(early.others, rule.Priority)
		}
	}
	return early
}

// RoutingRules describes the routing rules that come before the table of local addresses, and could route a Service's packets away from IPVS.
// It leaves out the rules that look up the local table or no table, and the rules for marked packets or for this node's own packets.
type RoutingRules struct {
	// Served are the devices whose packets all go by another table. Their clients reach Services by DNAT, unless the device
	// faces the outside (see fromRoutedDevices).
	Served []string
	// Unserved are the priorities of the remaining rules, which may keep their clients from Services.
	Unserved []int
	// NeedDup are the devices that would be Served if the kernel could copy a packet.
	NeedDup []string
}

// RoutingRules reads one family's routing rules. It changes nothing.
func (c *Client) RoutingRules(isIPv6 bool) (RoutingRules, error) {
	f := nft.FamilyFor(isIPv6)
	early, err := readEarlyRules(f)
	if err != nil {
		return RoutingRules{}, err
	}
	if len(early.devices) > 0 && c.copier[f]() == cannotCopy {
		return RoutingRules{Unserved: early.others, NeedDup: early.devices}, nil
	}
	return RoutingRules{Served: early.devices, Unserved: early.others}, nil
}

// RoutesPastIPVS reports whether the last successful Install found a routed device, and so wrote the rules of routed.go.
func (c *Client) RoutesPastIPVS() bool { return c.routesPastIPVS.Load() }

// findRoutedDevices finds the devices for which the table is to have the rules of routed.go.
func (r *Ruleset) findRoutedDevices() error {
	if r.copier == cannotCopy {
		return nil
	}
	early, err := readEarlyRules(r.Family)
	r.routedDevices = early.devices
	return err
}

func (r *Ruleset) routedDevicesChanged() (bool, error) {
	now := Ruleset{Family: r.Family, copier: r.copier}
	err := now.findRoutedDevices()
	return !slices.Equal(now.routedDevices, r.routedDevices), err
}

func subscribeToRoutingRules() (*nlsock.Subscription, error) {
	events, err := nlsock.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE)
	if err != nil {
		return nil, fmt.Errorf("subscribe to changes of routing rules: %w", err)
	}
	return events, nil
}

// followRoutingRules raises changed whenever the list of routed devices changes, until ctx ends. It ignores other routing rules,
// which a CNI may add for every pod. If it fails and returns early, Client.Status still notices a change.
func followRoutingRules(ctx context.Context, events *nlsock.Subscription, changed wait.Signal) {
	defer events.Close()
	defer context.AfterFunc(ctx, events.Close)()
	last := allRoutedDevices()
	for {
		err := events.Receive(func(uint16, []byte) {})
		if err != nil && !errors.Is(err, nlsock.ErrOverflow) {
			return
		}
		now := allRoutedDevices()
		if !slices.Equal(now, last) {
			changed.Raise()
		}
		last = now
	}
}

// allRoutedDevices names the routed devices of both families. A family whose rules cannot be read has none.
func allRoutedDevices() []string {
	var devices []string
	for _, f := range nft.Families(true) {
		early, _ := readEarlyRules(f)
		for _, device := range early.devices {
			devices = append(devices, fmt.Sprint(f, " ", device))
		}
	}
	return devices
}
