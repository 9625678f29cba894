// Package controlplane runs etcd and kube-apiserver for a guest. They run on
// the host, at full speed, in a network namespace whose only device besides
// loopback is the guest's tap.
package controlplane

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// ServiceCIDRs are the ranges of ClusterIPs.
const ServiceCIDRs = "10.96.0.0/16,fd00:96::/112"

const (
	apiServerPort = 6443
	etcdURL       = "http://127.0.0.1:2379"
	startTimeout  = 2 * time.Minute
)

// hostAddress is the host's end of the tap.
var hostAddress = netip.MustParsePrefix("192.0.2.1/24")

// APIServer is where the API server listens.
var APIServer = netip.AddrPortFrom(hostAddress.Addr(), apiServerPort)

func apiServerURL() string {
	return "https://" + APIServer.String()
}

// A ControlPlane is a running etcd and API server.
type ControlPlane struct {
	// Tap is the device to give to the guest.
	Tap *os.File

	dir         string
	program     string // kube-apiserver
	credentials credentials
	namespace   *netns.Namespace
	etcd        *process.Process
	controllers []*process.Process
	remote      *http.Server

	mu        sync.Mutex // protects apiServer, which the guest can stop and start
	apiServer *process.Process
}

// Start starts a control plane with its files in dir, and returns without
// waiting for it: see WaitReady.
func Start(ctx context.Context, dir string) (_ *ControlPlane, err error) {
	c := &ControlPlane{dir: dir}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if c.namespace, err = netns.New(); err != nil {
		return nil, fmt.Errorf("%w; the scenarios need root", err)
	}
	if err := c.namespace.Do(func() (err error) { c.Tap, err = makeTap(); return err }); err != nil {
		return nil, err
	}
	if err := fetch.Install(ctx, fetch.Etcd); err != nil {
		return nil, err
	}
	if c.program, err = fetch.Kubernetes(ctx, "kube-apiserver"); err != nil {
		return nil, err
	}
	if c.credentials, err = writeCredentials(dir); err != nil {
		return nil, err
	}
	log.Print("starting etcd and kube-apiserver")
	if err := c.startEtcd(); err != nil {
		return nil, err
	}
	if err := c.startAPIServer(); err != nil {
		return nil, err
	}
	if err := c.serveRemote(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) startEtcd() error {
	program, err := fetch.Etcd.Path()
	if err != nil {
		return err
	}
	cmd := exec.Command(program, "--data-dir", c.path("etcd"), "--listen-client-urls", etcdURL, "--advertise-client-urls", etcdURL)
	c.etcd, err = process.Start(c.namespace, cmd, c.path("etcd.log"))
	return err
}

func (c *ControlPlane) startAPIServer() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiServer != nil && c.apiServer.State() == nil {
		return nil
	}
	started, err := process.Start(c.namespace, exec.Command(c.program,
		"--etcd-servers="+etcdURL,
		"--advertise-address="+hostAddress.Addr().String(),
		"--bind-address="+hostAddress.Addr().String(),
		fmt.Sprint("--secure-port=", apiServerPort),
		"--tls-cert-file="+c.path(certFile),
		"--tls-private-key-file="+c.path(keyFile),
		"--token-auth-file="+c.path(tokenFile),
		"--authorization-mode=RBAC",
		"--service-cluster-ip-range="+ServiceCIDRs,
		"--service-account-issuer=lab",
		"--service-account-key-file="+c.path(keyFile),
		"--service-account-signing-key-file="+c.path(keyFile),
		"--allow-privileged",
		"--kubelet-preferred-address-types=InternalIP",
	), c.path("kube-apiserver.log"))
	if err == nil {
		c.apiServer = started
	}
	return err
}

func (c *ControlPlane) stopAPIServer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.apiServer != nil {
		c.apiServer.Kill()
	}
}

// WaitReady waits until the API server reports that it is ready.
func (c *ControlPlane) WaitReady(ctx context.Context) error {
	c.mu.Lock()
	apiServer := c.apiServer
	c.mu.Unlock()
	failure := func(what string, p *process.Process) error {
		return fmt.Errorf("%s; its log ends:\n%s", what, process.Tail(p.Output(), 30))
	}
	for timeout := time.After(startTimeout); !c.isReady(ctx); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-c.etcd.Done():
			return failure("etcd exited", c.etcd)
		case <-apiServer.Done():
			return failure("kube-apiserver exited", apiServer)
		case <-timeout:
			return failure(fmt.Sprint("kube-apiserver is not ready after ", startTimeout), apiServer)
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

func (c *ControlPlane) isReady(ctx context.Context) bool {
	roots := x509.NewCertPool()
	roots.AddCert(c.credentials.cert)
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{RootCAs: roots},
		DialContext: func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = c.namespace.Do(func() error {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
				return err
			})
			return conn, err
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, apiServerURL()+"/readyz", nil)
	if err != nil {
		return false
	}
	request.Header.Set("Authorization", "Bearer "+c.credentials.adminToken)
	response, err := client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// Close stops everything that Start started.
func (c *ControlPlane) Close() {
	var errs []error
	if c.remote != nil {
		errs = append(errs, c.remote.Close())
	}
	for _, controller := range c.controllers {
		controller.Kill()
	}
	c.stopAPIServer()
	if c.etcd != nil {
		c.etcd.Kill()
	}
	if c.Tap != nil {
		errs = append(errs, c.Tap.Close())
	}
	if c.namespace != nil {
		errs = append(errs, c.namespace.Close())
	}
	if err := errors.Join(errs...); err != nil {
		log.Print("stop the control plane: ", err)
	}
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.dir, name) }
