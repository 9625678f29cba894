package healthcheck

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	addrA  = netip.MustParseAddr("127.0.0.1")
	addrB  = netip.MustParseAddr("127.0.0.2")
	client = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
)

type answer struct {
	code         int
	weight, body string
}

func ask(addr netip.Addr, port uint16) (answer, error) {
	resp, err := client.Get("http://" + netip.AddrPortFrom(addr, port).String() + "/any//path")
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, resp.Header.Get("X-Load-Balancing-Endpoint-Weight"), strings.TrimSpace(string(body))}, err
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func waitOpen(t *testing.T, addr netip.Addr, port uint16) {
	t.Helper()
	eventually(t, addr.String()+" answers", func() bool { _, err := ask(addr, port); return err == nil })
}

func waitClosed(t *testing.T, addr netip.Addr, port uint16) {
	t.Helper()
	eventually(t, addr.String()+" refuses", func() bool { _, err := ask(addr, port); return errors.Is(err, syscall.ECONNREFUSED) })
}

// occupy holds a port on addrA until the listener is closed.
func occupy(t *testing.T) (net.Listener, uint16) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).AddrPort().Port()
}

func freePort(t *testing.T) uint16 {
	t.Helper()
	listener, port := occupy(t)
	listener.Close()
	return port
}

func newServices(t *testing.T, config ServicesConfig, addresses ...netip.Addr) *Services {
	t.Helper()
	if config.Report == nil {
		config.Report = func(check Check, err error) { t.Errorf("unexpected report for %+v: %v", check, err) }
	}
	s := NewServices(config)
	t.Cleanup(s.Close)
	s.SetAddresses(addresses)
	return s
}

func TestServiceAnswers(t *testing.T) {
	var healthy atomic.Bool
	s := newServices(t, ServicesConfig{Healthy: healthy.Load}, addrA)
	port := freePort(t)
	s.Set(Check{Port: port})
	waitOpen(t, addrA, port)

	tests := map[string]struct {
		name      string
		endpoints int
		healthy   bool
		want      answer
	}{
		"local endpoints": {"web", 2, true, answer{200, "2",
			`{"service":{"namespace":"ns","name":"web"},"localEndpoints":2,"serviceProxyHealthy":true}`}},
		"no local endpoint": {"web", 0, true, answer{503, "0",
			`{"service":{"namespace":"ns","name":"web"},"localEndpoints":0,"serviceProxyHealthy":true}`}},
		"an unhealthy proxy": {"web", 1, false, answer{503, "1",
			`{"service":{"namespace":"ns","name":"web"},"localEndpoints":1,"serviceProxyHealthy":false}`}},
		"a name that is not plain text": {"\"\x1b", 1, true, answer{200, "1",
			`{"service":{"namespace":"ns","name":"\"\u001b"},"localEndpoints":1,"serviceProxyHealthy":true}`}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			healthy.Store(tt.healthy)
			s.Set(Check{Namespace: "ns", Name: tt.name, Port: port, LocalEndpoints: tt.endpoints})
			// No waiting: an open port answers with the change at once.
			if got, err := ask(addrA, port); err != nil || got != tt.want {
				t.Errorf("got %+v, %v; want %+v", got, err, tt.want)
			}
		})
	}
}

func TestPortFollowsItsCheck(t *testing.T) {
	s := newServices(t, ServicesConfig{}, addrA)
	port := freePort(t)
	s.Set(Check{Port: port})
	waitOpen(t, addrA, port)
	s.Remove(port)
	waitClosed(t, addrA, port)
	s.Set(Check{Port: port})
	waitOpen(t, addrA, port)

	s.Close()
	if _, err := ask(addrA, port); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("after Close: %v, want a refused connection", err)
	}
}

func TestPortFollowsTheAddresses(t *testing.T) {
	s := newServices(t, ServicesConfig{}, addrA, addrA)
	port := freePort(t)
	s.Set(Check{Port: port})
	waitOpen(t, addrA, port)
	waitClosed(t, addrB, port)

	s.SetAddresses([]netip.Addr{addrA, netip.IPv6Unspecified(), netip.IPv4Unspecified()})
	waitOpen(t, addrB, port)
	waitOpen(t, addrA, port)

	s.SetAddresses([]netip.Addr{addrB})
	waitClosed(t, addrA, port)
	waitOpen(t, addrB, port)

	s.SetAddresses(nil)
	waitClosed(t, addrB, port)
}

func TestTakenPortIsReportedOnceAndRetried(t *testing.T) {
	holder, port := occupy(t)
	var reports atomic.Int32
	s := newServices(t, ServicesConfig{Report: func(check Check, err error) {
		if check.Name != "web" || !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("report = %+v, %v; want EADDRINUSE for web", check, err)
		}
		reports.Add(1)
	}}, addrA)
	s.Set(Check{Name: "web", Port: port})
	eventually(t, "the port is reported", func() bool { return reports.Load() > 0 })

	// Addresses are tried in order, so by the time addrB answers, addrA has failed again.
	s.SetAddresses([]netip.Addr{addrA, addrB})
	waitOpen(t, addrB, port)

	holder.Close()
	waitOpen(t, addrA, port)
	if n := reports.Load(); n != 1 {
		t.Errorf("got %d reports, want 1", n)
	}
}

func TestSetDoesNotWaitForReport(t *testing.T) {
	_, port := occupy(t)
	reporting := make(chan struct{})
	release := make(chan struct{})
	s := newServices(t, ServicesConfig{Report: func(Check, error) { close(reporting); <-release }}, addrA)
	s.Set(Check{Port: port})
	<-reporting

	other := freePort(t)
	s.Set(Check{Port: other})
	s.Remove(port)
	close(release)
	waitOpen(t, addrA, other)
}
