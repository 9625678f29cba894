package halfclose

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// slowTable lists its clients, and takes a while for that.
type slowTable []netip.AddrPort

func (clients slowTable) HalfClosed(_ context.Context, visit func(client, destination netip.AddrPort)) error {
	for _, client := range clients {
		visit(client, netip.MustParseAddrPort("10.96.0.1:80"))
	}
	time.Sleep(25 * time.Second)
	return nil
}

func TestAConnectionIsRefreshedBeforeIPVSForgetsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ipvsTimeout = 60 * time.Second
		failing := netip.MustParseAddrPort("10.244.0.1:4000")
		healthy := netip.MustParseAddrPort("10.244.0.2:4000")
		// The proxy before this one may have stopped just ahead of a refresh.
		forgetsAt := time.Now().Add(ipvsTimeout - period)
		send := func(client, _ netip.AddrPort) error {
			if client == failing {
				return errors.New("no buffer space")
			}
			if time.Now().Before(forgetsAt) {
				forgetsAt = time.Now().Add(ipvsTimeout)
			}
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		core, logs := observer.New(zap.WarnLevel)

		run(ctx, slowTable{failing, healthy}, send, zap.New(core))

		if time.Now().After(forgetsAt) {
			t.Errorf("IPVS forgot the connection %v before the end", time.Since(forgetsAt))
		}
		if logs.Len() != 1 {
			t.Errorf("%d warnings of the failing connection, want one", logs.Len())
		}
	})
}
