package source

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// link is an in-memory network between a client and a server. It is the server's listener.
type link struct {
	accepted chan net.Conn
	dropping atomic.Bool
}

func (l *link) Addr() net.Addr { return &net.TCPAddr{} }
func (l *link) Close() error   { close(l.accepted); return nil }

func (l *link) Accept() (net.Conn, error) {
	if conn, open := <-l.accepted; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *link) dial() (net.Conn, error) {
	if l.dropping.Load() {
		return failing(os.ErrDeadlineExceeded)()
	}
	client, server := net.Pipe()
	l.accepted <- lossyConn{server, l}
	return client, nil
}

type lossyConn struct {
	net.Conn
	link *link
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.link.dropping.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestTheAgeOfTheView(t *testing.T) {
	// One of these sleeps by a clock that the whole process shares.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	for _, old := range []bool{false, true} {
		for _, fault := range []string{"dropped packets", "refused connections", "forbidden slices"} {
			t.Run(fault, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { checkAge(t, old, fault) }) })
		}
	}
}

func checkAge(t *testing.T, old bool, fault string) {
	fake := newFakeServer(t, old)
	fake.Close() // only its handler is used
	fake.apply(nodeYAML("n1", "10.9.0.1"), serviceYAML("web", "10.0.0.1"), sliceYAML("web", "10.1.0.1"))
	var broken atomic.Bool
	network := &link{accepted: make(chan net.Conn)}
	http2 := new(http.Protocols)
	http2.SetUnencryptedHTTP2(true)
	server := &http.Server{Protocols: http2, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if broken.Load() && fault == "forbidden slices" && strings.HasSuffix(r.URL.Path, "endpointslices") {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), 10*time.Minute) // an API server ends its watches too
		defer cancel()
		fake.ServeHTTP(w, r.WithContext(ctx))
	})}
	go func() { _ = server.Serve(network) }()
	t.Cleanup(func() { must(t, server.Close()) })

	var api *API
	reset, resetConnections := context.WithCancel(t.Context())
	defer resetConnections()
	api = apiThatDials(t, APIConfig{}, func() (net.Conn, error) {
		if broken.Load() && fault == "refused connections" {
			return failing(syscall.ECONNREFUSED)()
		}
		conn, err := network.dial()
		if err != nil {
			return nil, err
		}
		if reset.Err() == nil {
			context.AfterFunc(reset, func() { _ = conn.Close() })
		}
		return api.lastRead.track(conn), nil
	})
	baseTransport(api.http.Transport).Protocols = http2
	r := start(t, api, nil)
	r.awaitSynced(t, "web=10.0.0.1>10.1.0.1; peers []")

	for idle := range 3607 {
		time.Sleep(time.Second)
		if age := r.Age(); age > time.Second {
			t.Fatalf("after %d s in an idle cluster, the age is %v", idle, age)
		}
	}

	broken.Store(true)
	if fault == "dropped packets" {
		network.dropping.Store(true)
	} else {
		resetConnections()
	}
	time.Sleep(time.Minute)
	if age := r.Age(); age < time.Minute || age > time.Minute+probeAfter {
		t.Errorf("a minute after the fault, the age is %v", age)
	}

	broken.Store(false)
	network.dropping.Store(false)
	time.Sleep(70 * time.Second)
	if age := r.Age(); age != 0 {
		t.Errorf("after the fault has ended, the age is %v", age)
	}
}
