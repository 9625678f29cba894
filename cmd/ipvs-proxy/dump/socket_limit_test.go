package dump

import (
	"context"
	"encoding/gob"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// stall connects clients that read nothing. Every second one first asks for an answer that the socket cannot hold.
func stall(ctx context.Context, t *testing.T, clients int) Inputs {
	proxy, in := serve(t)
	large := proxy.services[slices.IndexFunc(proxy.services, func(v *proxier.ServiceView) bool { return v.Object.Name.Name == "ingress" })]
	large.Plan.Problems = []string{strings.Repeat("x", 1<<20)}
	path, _ := socketPath(in.SocketDir)
	for i := range clients {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		if i%2 == 0 {
			_ = gob.NewEncoder(conn).Encode(request{}) // fails if the proxy has already closed this client
		}
	}
	return in
}

func TestStalledClientsAreCappedAndLockNobodyOut(t *testing.T) {
	before := runtime.NumGoroutine()
	in := stall(t.Context(), t, 4*mostClients)
	if c := beside(t, in, "default/web"); c.proxyView == nil {
		t.Errorf("a real dump got no view: %v", c.noProxyView)
	}
	if served := runtime.NumGoroutine() - before; served > 2*mostClients {
		t.Errorf("the proxy has %d goroutines for its clients", served)
	}
}
