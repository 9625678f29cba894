package singleton

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"
)

func TestKubeProxyMode(t *testing.T) {
	for name, c := range map[string]struct {
		delay        time.Duration
		answer, want string
	}{
		"kube-proxy":        {answer: "nftables", want: "nftables"},
		"a busy kube-proxy": {delay: 2500 * time.Millisecond, answer: "ipvs", want: "ipvs"},
		"another server":    {answer: "<html>"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(c.delay)
				_, _ = io.WriteString(w, c.answer)
			}))
			defer server.Close()
			if got := KubeProxyMode(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String())); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
