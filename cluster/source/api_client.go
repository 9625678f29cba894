package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// A connection that has been silent for probeAfter is probed, and is closed if no answer comes within
// probeTimeout. Both TCP keepalives and HTTP/2 pings do this. The pings also detect a dead server behind a
// load balancer that still answers the keepalives.
const (
	dialTimeout  = 5 * time.Second
	probeAfter   = 15 * time.Second
	probeTimeout = 15 * time.Second
	probeCount   = 3
)

func (a *API) makeClients() error {
	cfg := &a.cfg
	config, err := cfg.restConfig()
	if err != nil {
		return err
	}
	config.ContentType = cmp.Or(cfg.ContentType, runtime.ContentTypeProtobuf)
	config.AcceptContentTypes = cfg.AcceptContentTypes
	config.QPS = cfg.QPS
	config.Burst = cfg.Burst
	config.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	config.NegotiatedSerializer = newCodecs()
	config.Dial = a.dial
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		if transport := baseTransport(next); transport != nil {
			transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: probeAfter, PingTimeout: probeTimeout}
		}
		a.outage.next = next
		return a.outage
	})

	if a.http, err = rest.HTTPClientFor(config); err != nil {
		return fmt.Errorf("set up the connection to the API server: %w", err)
	}
	groupClient := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		group := rest.CopyConfig(config)
		group.APIPath = path
		group.GroupVersion = &version
		return rest.RESTClientForConfigAndClient(group, a.http)
	}
	if a.core, err = groupClient("/api", corev1.SchemeGroupVersion); err == nil {
		a.discovery, err = groupClient("/apis", discoveryv1.SchemeGroupVersion)
	}
	if err != nil {
		return fmt.Errorf("set up the API client: %w", err)
	}
	url := a.core.Get().URL()
	port := "443"
	if url.Scheme == "http" {
		port = "80"
	}
	a.server = net.JoinHostPort(url.Hostname(), cmp.Or(url.Port(), port))
	return nil
}

// get builds a list or watch request that client-go does not retry. client-go's retries would come a second apart and
// bypass our backoff (checkWait in client-go's rest/with_retry.go).
func get(client *rest.RESTClient, resource string, options metav1.ListOptions) *rest.Request {
	return client.Get().Resource(resource).MaxRetries(0).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

// Close ends the connections that are not in use.
func (a *API) Close() { utilnet.CloseIdleConnectionsFor(a.http.Transport) }

// dial connects to the API server, or to the HTTP proxy in front of it. Before connecting, dial adds the target's
// addresses to a.peers, the addresses that the proxy must never bind on this node. A Service may use one of the
// target's addresses as its own IP. The connection then fails until the proxy has unbound that address.
func (a *API) dial(ctx context.Context, network, target string) (net.Conn, error) {
	origin := fromURL
	if target != a.server {
		// The target is an HTTP proxy. Perhaps only that proxy can resolve the server's name, so a failed
		// lookup is no error.
		origin = fromProxy
		_ = a.peers.resolve(ctx, fromURL, a.server, time.Second)
	}
	if err := a.peers.resolve(ctx, origin, target, dialTimeout); err != nil {
		return nil, err
	}
	dialer := &net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probeTimeout / probeCount, Count: probeCount},
		Control: func(_, address string, conn syscall.RawConn) error {
			// The dialer asks DNS again, and may get another answer.
			if addr, err := netip.ParseAddrPort(address); err == nil {
				a.peers.setServers(fromDial, netip.AddrPortFrom(addr.Addr().WithZone(""), addr.Port()))
			}
			return setUserTimeout(conn)
		},
	}
	conn, err := dialer.DialContext(ctx, network, target)
	if err != nil {
		return nil, err
	}
	return a.lastRead.track(conn), nil
}

func (c *APIConfig) restConfig() (*rest.Config, error) {
	if c.Kubectl == nil {
		return loadRESTConfig(c.Kubeconfig, c.Master)
	}
	if c.Kubectl.Loaded != nil {
		return rest.CopyConfig(c.Kubectl.Loaded), nil
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubectl.Kubeconfig
	rules.MigrationRules = nil // a migration would write a file
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: c.Kubectl.Context}).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no kubeconfig names a cluster: pass --kubeconfig or --context, or set KUBECONFIG")
	} else if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return config, nil
}

func loadRESTConfig(kubeconfig, master string) (*rest.Config, error) {
	if kubeconfig == "" && master == "" {
		config, err := rest.InClusterConfig()
		if errors.Is(err, rest.ErrNotInCluster) {
			err = errors.New("this is not a pod")
		}
		if err != nil {
			return nil, fmt.Errorf("no API server is configured and the in-cluster settings are missing (%w): "+
				"set clientConnection.kubeconfig or --kubeconfig, or run without a cluster using --manifests", err)
		}
		return config, nil
	}
	loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	overrides := &clientcmd.ConfigOverrides{ClusterInfo: clientcmdapi.Cluster{Server: master}}
	config, err := clientcmd.NewNonInteractiveClientConfig(*loaded, "", overrides, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		// Use the pod's service account instead, as client-go's DeferredLoadingClientConfig does.
		if config, err = rest.InClusterConfig(); err != nil {
			return nil, fmt.Errorf("kubeconfig %s names no API server, and the pod's service account cannot be used instead (%w): "+
				"set its current-context, or pass --master", kubeconfig, err)
		}
	} else if err != nil {
		return nil, fmt.Errorf("use kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// newCodecs returns codecs for only the API types that the proxy uses. The scheme of client-go would link
// every API group into the binary.
func newCodecs() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Service{}, &corev1.ServiceList{}, &corev1.Node{}, &corev1.NodeList{}, &corev1.Event{})
	scheme.AddKnownTypes(discoveryv1.SchemeGroupVersion, &discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	metav1.AddToGroupVersion(scheme, discoveryv1.SchemeGroupVersion)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}

// baseTransport returns the transport under client-go's wrappers, or nil.
func baseTransport(rt http.RoundTripper) *http.Transport {
	for {
		switch layer := rt.(type) {
		case *http.Transport:
			return layer
		case utilnet.RoundTripperWrapper:
			rt = layer.WrappedRoundTripper()
		default:
			return nil
		}
	}
}
