package kubeproxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

func TestAskMode(t *testing.T) {
	for name, c := range map[string]struct {
		delay        time.Duration
		answer, want string
	}{
		"kube-proxy":        {answer: "nftables", want: "nftables"},
		"a busy kube-proxy": {delay: 2500 * time.Millisecond, answer: "ipvs", want: "ipvs"},
		"another server":    {answer: "<html>"},
		"a silent server":   {delay: 2 * answerLimit, answer: "ipvs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				wait.Sleep(r.Context(), c.delay)
				_, _ = io.WriteString(w, c.answer)
			}))
			defer server.Close()
			if got := askMode(t.Context(), netip.MustParseAddrPort(server.Listener.Addr().String())); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
