package outlier

import (
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A new connection that IPVS forwards puts its endpoint in the set "unanswered", and the
// first reply to any connection takes it out. So a healthy node has next to nothing to read.

func unansweredSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "unanswered", Key: f.KeyType(), Size: 8192, Timeout: 5 * time.Second}
}

// answeredSet holds an endpoint for a moment after it has answered, and keeps it out of the set "unanswered" meanwhile.
// A deleted element uses its place until the kernel collects it, so a busy endpoint would otherwise fill "unanswered".
func answeredSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "answered", Key: f.KeyType(), Size: 65535, Timeout: 200 * time.Millisecond}
}

// Rules is the Extension that notes which endpoints leave new connections unanswered.
type Rules struct{}

// Needs implements netfilter.Extension.
func (Rules) Needs(f nft.Family) netfilter.Needs {
	return netfilter.Needs{DynamicSets: []nft.DynamicSet{unansweredSet(f), answeredSet(f)}, SeesHandshakes: true}
}

// AddChains implements netfilter.Extension. All the rules stand in core chains.
func (Rules) AddChains(*netfilter.Ruleset) {}

// AddRules notes the endpoint of a connection's first packet, and forgets the endpoint at its first reply.
func (Rules) AddRules(r *netfilter.Ruleset, at netfilter.Place, c *nft.Chain) {
	switch at {
	case netfilter.BeforeMasquerade:
		endpoint := r.LoadDestination()
		c.Add(nft.ForwardedByIPVS, answeredSet(r.Family).Lacks(endpoint), unansweredSet(r.Family).Count(endpoint))
	case netfilter.BeforeEstablished:
		endpoint := r.LoadSource()
		c.Add(nft.CtStatus(nft.StatusAssured), nft.Accept) // after the handshake, a packet costs no lookup
		c.Add(nft.IsReply, unansweredSet(r.Family).Has(endpoint), unansweredSet(r.Family).Delete(endpoint), answeredSet(r.Family).Update(endpoint))
	}
}

// Unanswered is an endpoint's port that has had new connections, and has answered none since the first.
type Unanswered struct {
	Endpoint    ipvs.Key
	For         time.Duration // a few seconds at most; then the next connection starts it anew
	Connections uint64
}

// readUnanswered lists the endpoints that owe an answer. The list is empty unless the table has Rules.
func readUnanswered(kernel *nft.Client) (all []Unanswered, err error) {
	for _, f := range nft.Families(true) {
		found, err := kernel.DynamicElements(f, netfilter.TableName, unansweredSet(f))
		if err != nil {
			return nil, fmt.Errorf("list the unanswered endpoints in table %s %s: %w", f, netfilter.TableName, err)
		}
		for _, element := range found {
			if key, ok := netfilter.DecodeKey(f, element.Key); ok {
				all = append(all, Unanswered{Endpoint: key, For: element.Age, Connections: element.Packets})
			}
		}
	}
	return all, nil
}
