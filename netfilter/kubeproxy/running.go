package kubeproxy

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

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// answerLimit is how long to wait for an answer. It is long, because we would replace a busy kube-proxy that seemed absent.
// It is finite, because the port may belong to another program of root's, which never answers.
const answerLimit = 15 * time.Second

// RunningMode returns the mode of the proxy that answers on this node's metrics address, or "" if none answers.
// kube-proxy holds no lock that would show that it runs. RunningMode fails only if ctx ends first.
func RunningMode(ctx context.Context, metrics netip.AddrPort) (mode string, err error) {
	if metrics.Addr().IsUnspecified() {
		metrics = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), metrics.Port())
	}
	if metrics.IsValid() && taken(metrics) && privilegedListener(metrics) {
		mode = askMode(ctx, metrics)
	}
	return mode, ctx.Err()
}

// taken reports whether a TCP socket is already bound to addr. It answers false for an address that is not this node's.
func taken(addr netip.AddrPort) bool {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
	if err == nil {
		_ = listener.Close()
	}
	return errors.Is(err, unix.EADDRINUSE)
}

// privilegedListener reports whether the socket that listens on an address could be kube-proxy's.
// Such a socket belongs to root, or to a process with CAP_NET_ADMIN.
// It answers true on a kernel that cannot list its sockets.
func privilegedListener(addr netip.AddrPort) bool {
	all, err := host.Listeners([]host.PortRange{{Protocol: ipvs.TCP, First: addr.Port(), Last: addr.Port()}})
	if err != nil && len(all) == 0 {
		return true
	}
	return slices.ContainsFunc(all, func(l host.Listener) bool {
		bound := l.Addr.Addr()
		covers := bound == addr.Addr() || bound.IsUnspecified() && bound.Is4() == addr.Addr().Is4()
		return covers && (l.UID == 0 || host.HeldWithNetAdmin(l.Inode))
	})
}

// get reads the start of a page on a metrics address.
func get(ctx context.Context, metrics netip.AddrPort, path string, limit int64) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+metrics.String()+path, nil)
	if err != nil {
		return nil, err
	}
	client := http.Client{
		Timeout:       answerLimit,
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(io.LimitReader(response.Body, limit))
}

func askMode(ctx context.Context, metrics netip.AddrPort) string {
	body, _ := get(ctx, metrics, "/proxyMode", 16) // a failed request counts as no answer
	if mode := string(body); slices.Contains([]string{"ipvs", "iptables", "nftables"}, mode) {
		return mode
	}
	return ""
}
