package fleet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	servicesPath = "/api/v1/namespaces/default/services"
	nodesPath    = "/api/v1/nodes"
	slicesPath   = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
	protobuf     = "application/vnd.kubernetes.protobuf"
	magic        = "k8s\x00" // begins a protobuf body
	workers      = 16
)

var errTimeout = errors.New("the API server ran out of time")

// A Dial opens a connection to the API server.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// A Client writes to the API server. It uses protobuf and does not decode the answers to writes,
// so that it takes little CPU from the guest that is being measured.
type Client struct {
	http        *http.Client
	host, token string
}

// NewClient reads a kubeconfig that holds a token. dial may be nil.
func NewClient(kubeconfig string, dial Dial) (*Client, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	tls, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{TLSClientConfig: tls, DialContext: dial, MaxIdleConnsPerHost: workers}
	return &Client{&http.Client{Transport: transport}, config.Host, config.BearerToken}, nil
}

type marshaler interface{ Marshal() ([]byte, error) }

func (c *Client) do(ctx context.Context, method, path string, object marshaler) ([]byte, error) {
	var body []byte
	if object != nil {
		raw, err := object.Marshal()
		if err != nil {
			return nil, err
		}
		if raw, err = (&runtime.Unknown{Raw: raw}).Marshal(); err != nil {
			return nil, err
		}
		body = append([]byte(magic), raw...)
	}
	request, err := http.NewRequestWithContext(ctx, method, c.host+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {protobuf}, "Accept": {protobuf}}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case response.StatusCode == http.StatusGatewayTimeout:
		return nil, fmt.Errorf("%s %s: %w", method, path, errTimeout)
	case response.StatusCode >= http.StatusMultipleChoices:
		return nil, fmt.Errorf("%s %s: %s: %q", method, path, response.Status, answer)
	}
	return answer, err
}

func (c *Client) write(ctx context.Context, method, path string, object marshaler) error {
	_, err := c.do(ctx, method, path, object)
	return err
}

// Each calls f for the numbers in [from, to), several at a time, until a call fails.
func Each(ctx context.Context, from, to int, f func(context.Context, int) error) error {
	group, inner := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for i := from; i < to && inner.Err() == nil; i++ {
		group.Go(func() error { return f(inner, i) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}

// Connect opens the connection that the next request will use.
func (c *Client) Connect(ctx context.Context) error {
	return c.write(ctx, http.MethodGet, slicesPath+"/"+Service(0).Name(), nil)
}

// CreateNodes creates the guest's Node, and the edge nodes.
func (c *Client) CreateNodes(ctx context.Context) error {
	err := c.write(ctx, http.MethodPost, nodesPath, node(NodeName, NodeIP, PodCIDR))
	for n := EdgeNode(1); n <= EdgeNodes; n++ {
		err = errors.Join(err, c.write(ctx, http.MethodPost, nodesPath, node(n.Name(), n.Addr(), n.Pod(0).String()+"/24")))
	}
	return err
}

// CreateService creates a Service without a slice.
func (c *Client) CreateService(ctx context.Context, s Service) error {
	return c.write(ctx, http.MethodPost, servicesPath, s.object())
}

// CreateSlice creates the part-th slice of a Service.
func (c *Client) CreateSlice(ctx context.Context, s Service, part int, endpoints []netip.Addr) error {
	name := s.Name()
	if part > 0 {
		name += fmt.Sprint("-", part)
	}
	return c.write(ctx, http.MethodPost, slicesPath, s.slice(name, endpoints))
}

// SetEndpoints rewrites the first slice of a Service.
func (c *Client) SetEndpoints(ctx context.Context, s Service, endpoints ...netip.Addr) error {
	slice := s.slice(s.Name(), endpoints)
	if s < MaxServices {
		slice.Labels[stateLabel] = "changed"
	}
	return c.write(ctx, http.MethodPut, slicesPath+"/"+s.Name(), slice)
}

// DeleteServices deletes every Service of the benchmark, but not their slices.
func (c *Client) DeleteServices(ctx context.Context) error { return c.deleteShards(ctx, servicesPath) }

// deleteShards deletes the objects of a collection that have shardLabel.
func (c *Client) deleteShards(ctx context.Context, collection string) error {
	return Each(ctx, 0, shards, func(ctx context.Context, shard int) (err error) {
		for range 10 {
			if err = c.write(ctx, http.MethodDelete, collection+selector(shardLabel, fmt.Sprint(shard)), nil); !errors.Is(err, errTimeout) && !errors.Is(err, io.EOF) {
				break
			}
		}
		return err
	})
}

// Restore undoes SetEndpoints.
func (c *Client) Restore(ctx context.Context) error {
	answer, err := c.do(ctx, http.MethodGet, slicesPath+selector(stateLabel, "changed"), nil)
	if err != nil {
		return err
	}
	var envelope runtime.Unknown
	var changed discoveryv1.EndpointSliceList
	if err := errors.Join(envelope.Unmarshal(bytes.TrimPrefix(answer, []byte(magic))), changed.Unmarshal(envelope.Raw)); err != nil {
		return fmt.Errorf("decode the changed slices: %w", err)
	}
	return Each(ctx, 0, len(changed.Items), func(ctx context.Context, i int) error {
		number, err := strconv.Atoi(strings.TrimPrefix(changed.Items[i].Name, "svc-"))
		if err != nil {
			return err
		}
		s := Service(number)
		return c.write(ctx, http.MethodPut, slicesPath+"/"+s.Name(), s.slice(s.Name(), s.Endpoints()))
	})
}

// DeleteExtras deletes the Services that steps have added for themselves, such as Big and UDP, with their slices.
// It also deletes the workers.
func (c *Client) DeleteExtras(ctx context.Context) error {
	extras := selector(stateLabel, "extra")
	return errors.Join(c.write(ctx, http.MethodDelete, servicesPath+extras, nil), c.write(ctx, http.MethodDelete, slicesPath+extras, nil), c.deleteShards(ctx, nodesPath))
}

func selector(label, value string) string { return "?labelSelector=" + label + "%3D" + value }
