package offload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// The flowtable has all of the node's devices but lo. A flow may come in on a pod's device, an uplink, an overlay's device or a bridge's port.
// The kernel picks the device on which it looks a flow up, and a packet that comes in on another takes the ordinary path.

// linkPause is the least time between two updates of the devices. A new pod causes several notifications.
const linkPause = 250 * time.Millisecond

// FollowLinks implements Flowtable.
func (t *Table) FollowLinks(ctx context.Context, report func(error)) {
	for {
		err := t.followLinks(ctx)
		if ctx.Err() != nil {
			return
		}
		report(err)
		wait.Sleep(ctx, 5*time.Second)
	}
}

// followLinks updates the devices after each burst of notifications, until ctx ends or something fails.
func (t *Table) followLinks(ctx context.Context) error {
	links, err := nlsock.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK)
	if err != nil {
		return fmt.Errorf("subscribe to changes of devices: %w", err)
	}
	changed := wait.NewSignal()
	ended := make(chan error, 1)
	defer links.Close()
	go func() {
		for {
			err := links.Receive(func(uint16, []byte) {})
			if err != nil && !errors.Is(err, nlsock.ErrOverflow) {
				ended <- fmt.Errorf("follow changes of devices: %w", err)
				return
			}
			changed.Raise()
		}
	}()
	for {
		t.mu.Lock()
		err := t.setDevices()
		t.mu.Unlock()
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case err := <-ended:
			return err
		case <-changed:
			wait.Sleep(ctx, linkPause)
		}
	}
}

// setDevices gives the flowtable the node's devices. ENOENT means that a device has gone since it was listed, so it lists them again.
func (t *Table) setDevices() (err error) {
	for range nft.MaxDumps {
		var names []string
		names, err = deviceNames()
		if err == nil {
			err = t.kernel.SetDevices(flowtable, names)
		}
		if !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("set the devices of the flowtable in %s: %w", t.Name(), err)
	}
	return nil
}

func deviceNames() (names []string, err error) {
	devices, err := net.Interfaces()
	for _, device := range devices {
		if device.Index != nft.LoopbackIndex {
			names = append(names, device.Name)
		}
	}
	return names, err
}
