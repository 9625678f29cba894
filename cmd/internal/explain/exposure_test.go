package explain

import (
	"net/netip"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestTheExposureIsExplained(t *testing.T) {
	edge := labels.SelectorFromSet(labels.Set{"edge": "yes"})
	for name, test := range map[string]struct {
		asked    cluster.Balancing
		patterns []string
	}{
		"nothing asked": {cluster.Balancing{}, []string{"!ping", "!selector", "!datagram"}},
		"source ranges": {cluster.Balancing{SourceRanges: []netip.Prefix{cidr("9.0.0.0/8")}}, []string{`NodePort .*\n  A connection is dropped unless .* 9.0.0.0/8`, "do not overlap"}},
		"bad ranges":    {cluster.Balancing{SourceRanges: []netip.Prefix{cluster.NoSource4}}, []string{"source-ranges has no valid range"}},
		"node selector": {cluster.Balancing{NodeSelector: edge}, []string{`match "edge=yes"`, "From outside, a connection is dropped: the node selector", "From a pod or this node, a connection goes"}},
		"ping":          {cluster.Balancing{Ping: true}, []string{"answers ping from clients in the source ranges"}},
		"no ping here":  {cluster.Balancing{Ping: true, NodeSelector: edge}, []string{"answer ping: the node selector"}},
	} {
		t.Run(name, func(t *testing.T) {
			service, slices := shop()
			service.Balancing = test.asked
			wantText(t, Explain(onNode1(service, slices)), test.patterns...)
		})
	}
}

func TestANodeSelectorDropsNoOtherNode(t *testing.T) {
	service, slices := shop()
	service.Balancing.NodeSelector = labels.SelectorFromSet(labels.Set{"edge": "yes"})
	in := onNode1(service, slices)
	in.Node.Peers.Sources = []netip.Addr{ip("192.168.0.2")}
	for from, pattern := range map[string]string{"192.168.0.2": "!dropped: the node selector", "192.168.0.99": "dropped: the node selector"} {
		in.From = From{Addr: ip(from)}
		wantText(t, Explain(in), pattern)
	}
	wantText(t, WithoutNode(service, slices, nil, From{}, StandIns{}), "Only the nodes that match", "!does not match this node")
}

func TestPerPacketIsExplained(t *testing.T) {
	service, slices := shop()
	service.Ports[0].Protocol = ipvs.UDP
	service.Balancing.UDPPerPacket = true
	wantText(t, Explain(onNode1(service, slices)), "Each datagram counts as a new connection")
}

func TestOffloadIsExplained(t *testing.T) {
	service, slices := shop()
	wantText(t, Explain(onNode1(service, slices)), "!offloaded")
	service.Balancing.Offload = true
	wantText(t, Explain(onNode1(service, slices)), "forwards a flow, the flow is offloaded after 32 packets")
	service.AffinitySeconds = 60
	wantText(t, Explain(onNode1(service, slices)), "No flow to this address and port is offloaded", "!after 32 packets")
}
