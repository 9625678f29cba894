package httpserver

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// After it refuses a request, net/http sleeps for longer than goleak waits.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

// patience is shorter than readTimeout, so that no test passes by waiting that out.
const patience = readTimeout / 2

var client = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// start serves empty answers until stop is called or the test ends.
func start(t *testing.T, address string) (_ netip.AddrPort, stop func()) {
	t.Helper()
	listener, err := Listen(netip.MustParseAddrPort(address))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := Serve(ctx, listener, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})); err != nil {
			t.Errorf("Serve: %v", err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return listener.Addr().(*net.TCPAddr).AddrPort(), stop
}

func get(t *testing.T, address netip.AddrPort, path string) int {
	t.Helper()
	resp, err := client.Get("http://" + address.String() + path)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func dial(t *testing.T, address netip.AddrPort, send string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address.String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if _, err := io.WriteString(conn, send); err != nil {
		t.Fatal(err)
	}
	return conn
}

func closedWithin(conn net.Conn, d time.Duration) bool {
	_ = conn.SetReadDeadline(time.Now().Add(d))
	_, err := io.Copy(io.Discard, conn)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}

func TestStaleClientsMakeRoomForANewOne(t *testing.T) {
	for name, sent := range map[string]string{
		"silent":           "",
		"half a header":    "GET / HTTP/1.1\r\nHost:",
		"half a body":      "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nx",
		"idle, kept alive": "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			address, _ := start(t, "127.0.0.1:0")
			oldest := dial(t, address, "")
			for range maxConns - 1 {
				dial(t, address, sent)
			}
			if code := get(t, address, "/"); code != http.StatusOK {
				t.Errorf("status = %d, want 200", code)
			}
			if !closedWithin(oldest, patience) {
				t.Error("the oldest connection is still open")
			}
		})
	}
}

func TestClosedConnectionsFreeTheirPlace(t *testing.T) {
	address, _ := start(t, "127.0.0.1:0")
	kept := dial(t, address, "")
	for range maxConns + 1 {
		get(t, address, "/")
	}
	if closedWithin(kept, 10*time.Millisecond) {
		t.Error("a connection was evicted below the limit")
	}
}

func TestHugeHeaderIsRefused(t *testing.T) {
	address, _ := start(t, "127.0.0.1:0")
	if code := get(t, address, "/"+strings.Repeat("x", 2*maxHeaderBytes)); code != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("status = %d, want 431", code)
	}
}

func TestWildcardsCoverBothFamilies(t *testing.T) {
	loopbacks := []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	if probe, err := net.Listen("tcp6", "[::1]:0"); err == nil {
		probe.Close()
		loopbacks = append(loopbacks, netip.IPv6Loopback())
	} else {
		t.Logf("testing IPv4 only: %v", err)
	}
	for _, wildcard := range []string{"0.0.0.0:0", "[::]:0"} {
		t.Run(wildcard, func(t *testing.T) {
			address, _ := start(t, wildcard)
			for _, addr := range loopbacks {
				if code := get(t, netip.AddrPortFrom(addr, address.Port()), "/"); code != http.StatusOK {
					t.Errorf("%v: status = %d, want 200", addr, code)
				}
			}
		})
	}
}

func TestStopClosesConnectionsAndFreesThePort(t *testing.T) {
	address, stop := start(t, "127.0.0.1:0")
	conn := dial(t, address, "")
	get(t, address, "/")
	stop()
	if !closedWithin(conn, patience) {
		t.Error("a connection outlived the server")
	}
	start(t, address.String())
}

func TestServeReportsABrokenListener(t *testing.T) {
	listener, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	if err := Serve(t.Context(), listener, http.NotFoundHandler()); !errors.Is(err, net.ErrClosed) {
		t.Errorf("Serve() = %v, want net.ErrClosed", err)
	}
}
