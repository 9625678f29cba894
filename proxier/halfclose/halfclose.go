// Package halfclose keeps IPVS from forgetting a TCP connection that only one end has closed.
//
// IPVS deletes a connection after 60 s of silence once the client has sent a FIN, and no setting
// changes that. It deletes conntrack's entry too, so a later answer is lost (moby#29655). After
// the server's FIN it waits 120 s. Conntrack would keep either for its close-wait timeout, an hour.
//
// So this package lists such connections, and sends IPVS a refresh for each: a segment
// that restarts its timer. Ordinary connections are not touched, and end in IPVS as before.
package halfclose

import (
	"context"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// period leaves 20 s of IPVS's 60 for a slow scan, or for a restart of the proxy.
const period = 40 * time.Second

const cannotRefresh = "Cannot refresh half-closed connections, so IPVS may drop them after 60 s of silence"

// Flows lists the half-closed connections that IPVS translates.
type Flows interface {
	HalfClosed(ctx context.Context, visit func(client, destination netip.AddrPort)) error
}

// Run refreshes the half-closed connections in every period until ctx ends. It begins once
// rulesAreInstalled reports true, because only our rules keep a refresh from leaving the node.
func Run(ctx context.Context, flows Flows, rulesAreInstalled func() bool, log *zap.Logger) {
	if err := Check(); err != nil {
		log.Warn(cannotRefresh, zap.Error(err))
		return
	}
	for !rulesAreInstalled() {
		if !wait.Sleep(ctx, time.Second) {
			return
		}
	}
	var sockets rawSockets
	defer sockets.close()
	run(ctx, flows, sockets.send, log)
}

func run(ctx context.Context, flows Flows, send func(client, destination netip.AddrPort) error, log *zap.Logger) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	warned := false
	for {
		err := refreshAll(ctx, flows, send)
		if err != nil && !warned && ctx.Err() == nil {
			log.Warn(cannotRefresh, zap.Error(err))
			warned = true
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// refreshAll tries every connection, and returns the first error.
func refreshAll(ctx context.Context, flows Flows, send func(client, destination netip.AddrPort) error) error {
	var sendErr error
	scanErr := flows.HalfClosed(ctx, func(client, destination netip.AddrPort) {
		err := send(client, destination)
		if sendErr == nil {
			sendErr = err
		}
	})
	if scanErr != nil {
		return scanErr
	}
	return sendErr
}
