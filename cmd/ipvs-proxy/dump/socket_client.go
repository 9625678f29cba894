package dump

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// errNoProxy reports that no proxy runs here with the settings that the dump was given.
var errNoProxy = errors.New("no matching proxy runs on this node")

// settings is the part of the configuration that the dump's output depends on.
type settings struct {
	Plan                          plan.Options
	ExcludeCIDRs                  []netip.Prefix
	Manifests, Kubeconfig, Master string
}

func settingsOf(cfg *config.Config) settings {
	absolute := func(path string) string {
		if path != "" {
			path, _ = filepath.Abs(path) // fails only if the working folder is gone
		}
		return path
	}
	return settings{plan.NewOptions(cfg, false), cfg.ExcludeCIDRs, absolute(cfg.Manifests), absolute(cfg.Client.Kubeconfig), cfg.Client.Master}
}

// proxyClient asks the running proxy for its view.
type proxyClient struct {
	dir, version string
	// flags holds the proxy's flags that the dump was given, and want holds the settings that result from them.
	flags []proxyFlag
	want  settings
}

// accepts reports whether the running proxy, whose settings are have, is the proxy that the dump's flags describe.
// A configuration file cannot hold the flags that only ipvs-proxy has. Those count only if they were given, so
// that "--config=FILE" is enough.
func (p *proxyClient) accepts(have settings) bool {
	want := p.want
	if !hasFlag(p.flags, "outlier-detection") {
		want.Plan.OutlierDetection = have.Plan.OutlierDetection
	}
	p.assumeForwarding(&want, have)
	return len(p.flags) == 0 || fmt.Sprint(want) == fmt.Sprint(have) // compared as text, since gob turns an empty list into nil
}

// ask returns the running proxy's view of the Services that the filter may admit, and of the Services that compete with them
// for a virtual server.
func (p *proxyClient) ask(ctx context.Context, f filter) (*view, error) {
	live := &view{live: true}
	err := p.exchange(ctx, request{Namespace: f.namespace, Name: f.name, Pod: f.pod}, func(m *message) error {
		switch {
		case m.Header != nil && !p.accepts(m.Header.Settings):
			return errNoProxy
		case m.Header != nil:
			live.node = &m.Header.Node
			live.age = m.Header.Age
			live.received = time.Now()
			live.excludeCIDRs = m.Header.Settings.ExcludeCIDRs
		case m.View != nil:
			service, err := m.View.unpack()
			live.services = append(live.services, service)
			return err
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return live, nil
}

// exchange sends a request to the running proxy, and calls receive for each message before the end of the stream.
// It returns errNoProxy if nothing listens on the socket.
func (p *proxyClient) exchange(ctx context.Context, asked request, receive func(*message) error) error {
	path, err := socketPath(p.dir)
	if err != nil {
		return err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return errNoProxy
	} else if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := gob.NewEncoder(conn).Encode(asked); err != nil {
		return err
	}

	decoder := gob.NewDecoder(bufio.NewReaderSize(conn, 32<<10))
	for {
		var m message
		err := errors.Join(conn.SetDeadline(time.Now().Add(socketPatience)), decoder.Decode(&m))
		switch {
		case err != nil:
			return err
		case m.Error != "":
			return errors.New(m.Error)
		case m.End:
			return nil
		case m.Header != nil && m.Header.Version != p.version:
			return fmt.Errorf("the proxy's version is %s, but this program's version is %s", m.Header.Version, p.version)
		}
		if err := receive(&m); err != nil {
			return err
		}
	}
}
