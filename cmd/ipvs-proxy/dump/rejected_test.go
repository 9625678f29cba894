package dump

import (
	"errors"
	"net/netip"
	"regexp"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

func withRejections(c *command) *command {
	c.kernel.RejectedClients = func() ([]netfilter.RejectedClient, bool, error) {
		return []netfilter.RejectedClient{
			{Client: ip("198.51.100.7"), Destination: ingress, Reason: netfilter.SourceRange, Packets: 4, Age: time.Minute},
			{Client: ip("10.244.1.1"), Destination: web, Reason: netfilter.RefusedByEndpoint, Packets: 12, Age: 3 * time.Second},
			{Client: web.Addr.Addr(), Destination: tcp(web.Addr.Addr().String() + ":81"), Reason: netfilter.UndeclaredPort, Packets: 1, Age: 9 * time.Second},
			{Client: ip("198.51.100.8"), Destination: tcp("192.0.2.200:1"), Reason: netfilter.InvalidSegment, Packets: 2, Age: 2 * time.Minute},
		}, false, nil
	}
	return c
}

func TestRejectedClientsAreNamed(t *testing.T) {
	const (
		byPod     = `10.244.1.1 +default/web-\S+ +TCP \S+:80 +default/web +refused_by_endpoint +12 +3s ago\n`
		byNode    = `\S+ +\(this node\) +TCP \S+:81 +default/web +undeclared_port +1 +9s ago\n`
		outside   = `198.51.100.7 +- +TCP \S+ +edge/ingress +source_range +4 +1m0s ago\n`
		noService = `198.51.100.8 +- +TCP 192.0.2.200:1 +- +invalid_segment +2 +2m0s ago\n`
	)
	_, in := serve(t)
	for args, rows := range map[string]string{
		"--rejected":              byPod + byNode + outside + noService,
		"--rejected default/web":  byPod + byNode,
		"--rejected -n edge":      outside,
		"--rejected 198.51.100.8": noService,
	} {
		for _, c := range []*command{newCommand(t, args), beside(t, in, args)} {
			text, err := printed(t.Context(), withRejections(c))
			if err != nil || !regexp.MustCompile(`^CLIENT .*\n`+rows+`The view`).MatchString(text) {
				t.Errorf("%s: %v:\n%s", args, err, text)
			}
		}
	}
}

func TestRejectionsOfAnUnknownServiceAreNoMatch(t *testing.T) {
	if _, err := printed(t.Context(), withRejections(newCommand(t, "--rejected default/wbe"))); !errors.Is(err, ErrNoMatch) {
		t.Errorf("got %v", err)
	}
}

func TestTheExplanationNamesAWrongTargetPort(t *testing.T) {
	wantPrinted(t, withRejections(newCommand(t, "--explain default/web")), `targetPort`)
}

func TestTheExplanationDoesWithoutTheRejections(t *testing.T) {
	c := newCommand(t, "--explain default/web")
	c.kernel.RejectedClients = func() ([]netfilter.RejectedClient, bool, error) { return nil, false, errors.New("no answer") }
	wantPrinted(t, c, `The recent rejections: no answer`)
}

func TestAnAddressOfSeveralPodsNamesNone(t *testing.T) {
	store := cluster.NewStore()
	node := ip("192.0.2.1")
	own := ip("10.244.1.1")
	store.SetSlice(&cluster.Slice{
		Name:      cluster.Name{Namespace: "shop", Name: "a"},
		Endpoints: []cluster.Endpoint{{Addr: node, Pod: "x"}, {Addr: node, Pod: "y"}, {Addr: own, Pod: "z"}, {Addr: own, Pod: "z"}},
	})
	if pods := podsAt(store, []netip.Addr{node, own}); len(pods) != 1 || pods[own] != "shop/z" {
		t.Errorf("got %v", pods)
	}
}
