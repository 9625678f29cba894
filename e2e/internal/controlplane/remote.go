package controlplane

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// An Action is something that a scenario in the guest can have the host do.
type Action string

// The actions. Each has taken effect when Request returns.
const (
	StopAPIServer  Action = "/apiserver/stop"  // with SIGKILL; etcd keeps the objects
	StartAPIServer Action = "/apiserver/start" // unless it runs
)

var remoteAddress = netip.AddrPortFrom(hostAddress.Addr(), 7070).String()

// Request asks the host for an action. It is called in the guest.
func Request(ctx context.Context, action Action) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+remoteAddress+string(action), nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s: %s: %s", action, response.Status, reason)
	}
	return nil
}

// serveRemote answers Request, on the tap only.
func (c *ControlPlane) serveRemote() error {
	mux := http.NewServeMux()
	handle := func(action Action, do func(context.Context) error) {
		mux.HandleFunc("POST "+string(action), func(w http.ResponseWriter, r *http.Request) {
			if err := do(r.Context()); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	handle(StopAPIServer, func(context.Context) error {
		c.stopAPIServer()
		return nil
	})
	handle(StartAPIServer, func(ctx context.Context) error {
		if err := c.startAPIServer(); err != nil {
			return err
		}
		return c.WaitReady(ctx)
	})

	c.remote = &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	return c.namespace.Do(func() error {
		listener, err := net.Listen("tcp4", remoteAddress)
		if err == nil {
			go c.remote.Serve(listener) //nolint:errcheck // It returns when Close is called.
		}
		return err
	})
}
