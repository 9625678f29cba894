package host

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// AddressWatcher keeps the list of the node's addresses, except those on kube-ipvs0.
// It reads the list once, and then updates the list from the kernel's notifications.
type AddressWatcher struct {
	log     *zap.Logger
	client  *nlsock.Client
	events  *nlsock.Subscription
	changed wait.Signal
	unbound chan netip.Addr

	device uint32 // the index of kube-ipvs0, or 0; only WatchAddresses and Run use it

	mu    sync.Mutex
	addrs sets.Set[assignment]
}

// assignment is one address on one device. A device can hold an address twice,
// with different prefix lengths.
type assignment struct {
	device uint32
	prefix netip.Prefix
}

// WatchAddresses reads the node's addresses and returns a watcher. Call Run to keep the addresses current.
func WatchAddresses(log *zap.Logger) (*AddressWatcher, error) {
	// Subscribe before reading, so that no change between the two is missed.
	events, err := nlsock.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR)
	if err != nil {
		return nil, fmt.Errorf("subscribe to address changes: %w", err)
	}
	w := &AddressWatcher{log: log, client: nlsock.New(unix.NETLINK_ROUTE), events: events, changed: wait.NewSignal(), unbound: make(chan netip.Addr, 256)}
	if err := w.read(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Close releases the sockets.
func (w *AddressWatcher) Close() {
	w.events.Close()
	w.client.Close()
}

// Addrs returns the addresses, in no particular order and without link-local IPv6 ones.
func (w *AddressWatcher) Addrs() []netip.Addr {
	w.mu.Lock()
	defer w.mu.Unlock()
	addrs := make([]netip.Addr, 0, len(w.addrs))
	for a := range w.addrs {
		addrs = append(addrs, a.prefix.Addr())
	}
	return addrs
}

// Networks returns the addresses of Addrs, each with its prefix length.
func (w *AddressWatcher) Networks() []netip.Prefix {
	w.mu.Lock()
	defer w.mu.Unlock()
	networks := make([]netip.Prefix, 0, len(w.addrs))
	for a := range w.addrs {
		networks = append(networks, a.prefix)
	}
	return networks
}

// Changed receives a value after the addresses have changed.
func (w *AddressWatcher) Changed() <-chan struct{} { return w.changed }

// Unbound receives each address that is removed from kube-ipvs0. The zero address means that
// any address may be gone, because the device was deleted or notifications were lost.
func (w *AddressWatcher) Unbound() <-chan netip.Addr { return w.unbound }

func (w *AddressWatcher) tellUnbound(addr netip.Addr) {
	// Never block. The channel's last free slot gets the zero address, which stands for all addresses that are dropped later.
	// Only Run sends, so the free room cannot shrink between the check and the send.
	switch cap(w.unbound) - len(w.unbound) {
	case 0:
	case 1:
		w.unbound <- netip.Addr{}
	default:
		w.unbound <- addr
	}
}

// Run applies the kernel's notifications until ctx ends. While the kernel cannot be read, the watcher keeps the last good list.
func (w *AddressWatcher) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, w.events.Close)()
	for ctx.Err() == nil {
		err := w.events.Receive(w.handle)
		if errors.Is(err, nlsock.ErrOverflow) {
			w.tellUnbound(netip.Addr{})
			err = w.read()
		}
		for err != nil && ctx.Err() == nil {
			w.log.Warn("Cannot follow the node's addresses; keeping the last known ones", zap.Error(err))
			if wait.Sleep(ctx, time.Second) {
				err = w.read()
			}
		}
	}
}

func (w *AddressWatcher) handle(msgType uint16, payload []byte) {
	switch msgType {
	case unix.RTM_NEWLINK:
		w.noteLink(payload)
	case unix.RTM_DELLINK:
		if index, _ := decodeLink(payload); index == w.device {
			w.tellUnbound(netip.Addr{})
		}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		a, ok := decodeAddress(payload)
		if ok && a.device == w.device && msgType == unix.RTM_DELADDR {
			w.tellUnbound(a.prefix.Addr())
		}
		if !ok || a.device == w.device {
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		before := len(w.addrs)
		if msgType == unix.RTM_NEWADDR {
			w.addrs.Insert(a)
		} else {
			w.addrs.Delete(a)
		}
		if len(w.addrs) != before {
			w.changed.Raise()
		}
	}
}

// noteLink returns the index in a link message. If the link is a new kube-ipvs0, noteLink remembers the index, and
// makes the kernel drop the notifications of new addresses on that device. The filter only saves work, so a failure is ignored.
func (w *AddressWatcher) noteLink(payload []byte) uint32 {
	index, name := decodeLink(payload)
	if name == ipvs.DeviceName && index != w.device {
		w.device = index
		_ = w.events.SetFilter(withoutNewAddressesOn(index))
	}
	return index
}

// read replaces the list with the kernel's current addresses. It asks device by device, because
// a dump of all devices would spend most of its time on the Service addresses of kube-ipvs0.
func (w *AddressWatcher) read() error {
	var request nlsock.Batch
	request.Begin(unix.RTM_GETLINK, unix.NLM_F_DUMP, make([]byte, unix.SizeofIfInfomsg))
	devices, err := nlsock.Collect(w.client, &request, func(payload []byte) (uint32, error) { return w.noteLink(payload), nil })
	if err != nil {
		return fmt.Errorf("list network devices: %w", err)
	}

	addrs := sets.New[assignment]()
	for _, device := range slices.DeleteFunc(devices, func(device uint32) bool { return device == w.device }) {
		found, err := w.client.Addresses(device, unix.AF_UNSPEC)
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("list the addresses of device %d: %w", device, err)
		}
		for _, address := range found {
			if a, ok := assignmentOf(address); ok {
				addrs.Insert(a)
			}
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.addrs.Equal(addrs) {
		w.changed.Raise()
	}
	w.addrs = addrs
	return nil
}
