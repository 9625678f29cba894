// Package halfclose keeps IPVS from forgetting a TCP connection that only one end has closed.
//
// Once the client has sent a FIN, IPVS deletes the connection after 60 s of silence. After the server's FIN, it waits
// 120 s. No setting changes the 60 s (tcp_timeouts in ip_vs_proto_tcp.c). IPVS deletes conntrack's entry too, so a
// later answer is lost (moby#29655). Conntrack alone would keep the connection for its close-wait timeout, an hour.
//
// So this package lists the half-closed connections, and sends IPVS a refresh for each. A refresh is a TCP segment that
// restarts the connection's timer in IPVS. Other connections are not touched.
package halfclose

import (
	"context"
	"net/netip"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/wait"
)

// period is the time between two refreshes of a connection. It is 20 s shorter than IPVS's timeout, to allow for a slow
// scan or a restart of the proxy.
const period = 40 * time.Second

const cannotRefresh = "Cannot refresh half-closed connections, so IPVS may drop them after 60 s of silence"

// Flows lists the half-closed connections that IPVS translates.
type Flows interface {
	HalfClosed(ctx context.Context, visit func(client, destination netip.AddrPort)) error
}

// Run refreshes the half-closed connections in every period until ctx ends. It begins once rulesAreInstalled reports true,
// because only our nftables rules keep a refresh from leaving the node. If it cannot open a raw socket, it logs a warning
// and returns at once.
func Run(ctx context.Context, flows Flows, rulesAreInstalled func() bool, log *zap.Logger) {
	if err := Check(); err != nil {
		log.Warn(cannotRefresh, zap.Error(err))
		return
	}
	installed := func(context.Context) (bool, error) { return rulesAreInstalled(), nil }
	if err := wait.PollUntilContextCancel(ctx, time.Second, true, installed); err != nil {
		return // ctx has ended
	}
	var sockets rawSockets
	defer sockets.close()
	run(ctx, flows, sockets.send, log)
}

func run(ctx context.Context, flows Flows, send func(client, destination netip.AddrPort) error, log *zap.Logger) {
	warned := false
	wait.NonSlidingUntilWithContext(ctx, func(ctx context.Context) {
		err := refreshAll(ctx, flows, send)
		if err != nil && !warned && ctx.Err() == nil {
			log.Warn(cannotRefresh, zap.Error(err))
			warned = true
		}
	}, period)
}

// refreshAll sends a refresh for every half-closed connection, even after a send has failed. It returns the error of the
// listing, if any, and otherwise the first error of a send.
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
