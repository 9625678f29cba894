package singleton

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// answerLimit is long, because a busy kube-proxy that is taken for absent loses
// its node. It is finite, because any user can hold the port and stay silent.
const answerLimit = 15 * time.Second

// KubeProxyMode returns the mode of the proxy that answers on this node's
// metrics address, or "" if none does. kube-proxy has no lock to ask. It fails
// only if ctx ends, since a question that was cut short has no answer.
func KubeProxyMode(ctx context.Context, metrics netip.AddrPort) (string, error) {
	mode := askMode(ctx, metrics)
	return mode, ctx.Err()
}

func askMode(ctx context.Context, metrics netip.AddrPort) string {
	if !metrics.IsValid() {
		return ""
	}
	if metrics.Addr().IsUnspecified() {
		metrics = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), metrics.Port())
	}
	// Being able to listen there answers the question without a packet, as does an address that is not this node's.
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(metrics))
	if err == nil {
		_ = listener.Close()
	}
	if !errors.Is(err, unix.EADDRINUSE) {
		return ""
	}

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+metrics.String()+"/proxyMode", nil)
	if err != nil {
		return ""
	}
	client := http.Client{
		Timeout:       answerLimit,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return ""
	}
	defer func() { _ = response.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16))
	if mode := string(body); slices.Contains([]string{"ipvs", "iptables", "nftables"}, mode) {
		return mode
	}
	return ""
}
