package dump

import (
	"bufio"
	"context"
	"encoding/gob"
	"encoding/json"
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
var errNoProxy = errors.New("no such proxy runs here")

// settings is what the dump takes from the configuration.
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

// proxyClient asks the running proxy for snapshots.
type proxyClient struct {
	dir, version string
	// want is what the flags come to, if the dump was given any of the proxy's.
	flags []proxyFlag
	want  settings
}

// accepts reports whether the flags describe a proxy with these settings. "--config=FILE" is enough,
// although a file cannot hold our own flags.
func (p *proxyClient) accepts(have settings) bool {
	want := p.want
	if !hasFlag(p.flags, "outlier-detection") {
		want.Plan.OutlierDetection = have.Plan.OutlierDetection
	}
	if !hasFlag(p.flags, "direct-forwarding") {
		want.Plan.DirectForwarding = have.Plan.DirectForwarding
	}
	return len(p.flags) == 0 || fmt.Sprint(want) == fmt.Sprint(have) // to gob, an empty list is none
}

// ask returns the Services that a filter may admit, and their rivals.
func (p *proxyClient) ask(ctx context.Context, f filter) (*snapshot, error) {
	path, err := socketPath(p.dir)
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return nil, errNoProxy
	} else if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := gob.NewEncoder(conn).Encode(request{f.namespace, f.name, f.pod}); err != nil {
		return nil, err
	}

	seen := &snapshot{fromProxy: true}
	for decoder := gob.NewDecoder(bufio.NewReaderSize(conn, 32<<10)); ; {
		var m message
		switch err := errors.Join(conn.SetDeadline(time.Now().Add(socketPatience)), decoder.Decode(&m)); {
		case err != nil:
			return nil, err
		case m.Error != "":
			return nil, errors.New(m.Error)
		case m.Header != nil && m.Header.Version != p.version:
			return nil, fmt.Errorf("its version is %s, and this program's %s", m.Header.Version, p.version)
		case m.Header != nil && !p.accepts(m.Header.Settings):
			return nil, errNoProxy
		case m.Header != nil:
			seen.node = &m.Header.Node
			seen.excludeCIDRs = m.Header.Settings.ExcludeCIDRs
		case m.Service != nil:
			seen.services = append(seen.services, m.Service)
			if m.Balancing != nil {
				if err := json.Unmarshal(m.Balancing, &m.Service.Object.Balancing); err != nil {
					return nil, err
				}
			}
		default:
			return seen, nil
		}
	}
}
