package netfilter

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Watcher tells when someone may have changed our rules, or something that they depend on:
// iptables' INPUT and FORWARD chains, the hostPort rules, or the routing rules.
type Watcher struct {
	events       *nlsock.Subscription
	routingRules *nlsock.Subscription
	changed      wait.Signal
	legacy       hostfirewall.LegacyPoller
}

// Watch subscribes to the kernel's notifications. Run reads them.
func Watch() (*Watcher, error) {
	events, err := nlsock.Subscribe(unix.NETLINK_NETFILTER, unix.NFNLGRP_NFTABLES)
	if err != nil {
		return nil, fmt.Errorf("subscribe to nftables changes: %w", err)
	}
	routingRules, err := subscribeToRoutingRules()
	if err != nil {
		events.Close()
		return nil, err
	}
	return &Watcher{events: events, routingRules: routingRules, changed: wait.NewSignal()}, nil
}

// Changed receives a value after each notification that may concern our rules, also after our own writes. Client.Status tells whether the change matters.
// Changes in iptables' legacy backend come from PollLegacy instead.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// Run follows the notifications until ctx ends, and closes the subscription.
func (w *Watcher) Run(ctx context.Context) error {
	defer w.events.Close()
	defer context.AfterFunc(ctx, w.events.Close)()
	go followRoutingRules(ctx, w.routingRules, w.changed)
	for {
		concerned := false
		err := w.events.Receive(func(msgType uint16, payload []byte) { concerned = concerned || concernsUs(msgType, payload) })
		switch {
		case concerned, errors.Is(err, nlsock.ErrOverflow):
			w.changed.Raise()
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return fmt.Errorf("follow nftables changes: %w", err)
		}
	}
}

// PollLegacy reports whether iptables' legacy backend has changed since the last call. That backend sends no notifications.
// It notices a node's first hostPort rule, and a rule that is added behind our jump in INPUT or FORWARD.
// Only one goroutine may call it.
func (w *Watcher) PollLegacy() bool { return w.legacy.Changed() }

// concernsUs reports whether a notification may call for a write of ours. It ignores set elements, which change with
// every Service, and the chains that a CNI rewrites with every pod.
func concernsUs(msgType uint16, payload []byte) bool {
	attrs := nlsock.NetfilterAttrs(payload)
	// The table's name is the first attribute of a table, a chain and a rule alike.
	table := nlsock.String(nlsock.Find(attrs, unix.NFTA_TABLE_NAME))
	var chain string
	switch msgType &^ (unix.NFNL_SUBSYS_NFTABLES << 8) {
	case unix.NFT_MSG_NEWTABLE, unix.NFT_MSG_DELTABLE:
		return table == TableName || hostfirewall.ConcernsTable(table)
	case unix.NFT_MSG_NEWCHAIN, unix.NFT_MSG_DELCHAIN:
		chain = nlsock.String(nlsock.Find(attrs, unix.NFTA_CHAIN_NAME))
	case unix.NFT_MSG_NEWRULE, unix.NFT_MSG_DELRULE:
		rule := nft.DecodeRule(attrs)
		if hostfirewall.ConcernsRule(rule) {
			return true
		}
		chain = rule.Chain
	default:
		return false
	}
	return table == TableName || hostfirewall.ConcernsChain(nft.ChainID{Table: table, Name: chain})
}
