package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"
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

// A connection that has been silent for probeAfter is probed, and given up
// probeTimeout later. TCP does so for every connection; HTTP/2 pings also see
// past a load balancer that keeps its own side alive.
const (
	dialTimeout  = 5 * time.Second
	probeAfter   = 15 * time.Second
	probeTimeout = 15 * time.Second
	probeCount   = 3
)

// clients talks to the two API groups over one connection.
type clients struct {
	http            *http.Client
	core, discovery *rest.RESTClient
	serverAddr      netip.Addr // zero unless the server is given by its IP
}

func newClients(cfg APIConfig) (*clients, error) {
	config, err := loadRESTConfig(cfg.Kubeconfig, cfg.Master)
	if err != nil {
		return nil, err
	}
	config.ContentType = cmp.Or(cfg.ContentType, runtime.ContentTypeProtobuf)
	config.AcceptContentTypes = cfg.AcceptContentTypes
	config.QPS, config.Burst = cfg.QPS, cfg.Burst
	config.UserAgent = cmp.Or(cfg.UserAgent, rest.DefaultKubernetesUserAgent())
	config.NegotiatedSerializer = newCodecs()
	config.Dial = newDialer().DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		if transport := baseTransport(next); transport != nil {
			transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: probeAfter, PingTimeout: probeTimeout}
		}
		return &outageLogger{next: next, log: cfg.Log}
	})

	c := &clients{}
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, fmt.Errorf("set up the connection to the API server: %w", err)
	}
	groupClient := func(path string, version schema.GroupVersion) (*rest.RESTClient, error) {
		group := rest.CopyConfig(config)
		group.APIPath, group.GroupVersion = path, &version
		return rest.RESTClientForConfigAndClient(group, c.http)
	}
	if c.core, err = groupClient("/api", corev1.SchemeGroupVersion); err == nil {
		c.discovery, err = groupClient("/apis", discoveryv1.SchemeGroupVersion)
	}
	if err != nil {
		return nil, fmt.Errorf("set up the API client: %w", err)
	}
	if addr, ok := parseAddr(c.core.Get().URL().Hostname()); ok {
		c.serverAddr = addr
	}
	return c, nil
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
		return nil, fmt.Errorf("kubeconfig %s names no API server: set its current-context, or pass --master", kubeconfig)
	} else if err != nil {
		return nil, fmt.Errorf("use kubeconfig %s: %w", kubeconfig, err)
	}
	return config, nil
}

// newCodecs knows only the types that are used. The scheme of client-go
// would link every API group into the binary.
func newCodecs() runtime.NegotiatedSerializer {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(corev1.SchemeGroupVersion, &corev1.Service{}, &corev1.ServiceList{}, &corev1.Node{}, &corev1.NodeList{}, &corev1.Event{})
	scheme.AddKnownTypes(discoveryv1.SchemeGroupVersion, &discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{})
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	metav1.AddToGroupVersion(scheme, discoveryv1.SchemeGroupVersion)
	return serializer.NewCodecFactory(scheme).WithoutConversion()
}

func newDialer() *net.Dialer {
	return &net.Dialer{
		Timeout:         dialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: probeAfter, Interval: probeTimeout / probeCount, Count: probeCount},
		// Keepalives pause while data is unacknowledged; the user timeout covers that.
		Control: func(_, _ string, conn syscall.RawConn) error {
			var err error
			controlErr := conn.Control(func(fd uintptr) {
				err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int((probeAfter + probeTimeout).Milliseconds()))
			})
			return cmp.Or(controlErr, err)
		},
	}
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

// outageLogger reports when the API server stops and starts answering. The
// layers above it retry refused and timed-out connections without a word.
type outageLogger struct {
	next http.RoundTripper
	log  *zap.Logger

	mu       sync.Mutex
	reported time.Time // zero while the server answers
}

const outageReminder = 30 * time.Second

func (o *outageLogger) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := o.next.RoundTrip(request)
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case err == nil && !o.reported.IsZero():
		o.log.Info("The API server answers again")
		o.reported = time.Time{}
	case err != nil && request.Context().Err() == nil && time.Since(o.reported) >= outageReminder:
		o.log.Warn("Cannot reach the API server; retrying", zap.String("server", request.URL.Host), zap.Error(err))
		o.reported = time.Now()
	}
	return response, err
}

func (o *outageLogger) WrappedRoundTripper() http.RoundTripper { return o.next }
