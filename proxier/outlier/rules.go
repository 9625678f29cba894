package outlier

import (
	"fmt"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// A new connection that IPVS forwards puts its endpoint in the set "unanswered", and the first reply to any connection takes
// it out. So the set is almost empty while the endpoints are healthy.

func unansweredSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "unanswered", Key: f.KeyType(), Size: 8192, Timeout: 5 * time.Second}
}

// answeredSet holds an endpoint for a moment after it has answered, and keeps it out of the set "unanswered" meanwhile. A
// deleted element counts towards a set's size until the kernel's garbage collection frees it, so a busy endpoint would
// otherwise fill "unanswered".
func answeredSet(f nft.Family) nft.DynamicSet {
	return nft.DynamicSet{Name: "answered", Key: f.KeyType(), Size: 65535, Timeout: 200 * time.Millisecond}
}

// Rules is the Extension that notes which endpoints leave new connections unanswered.
type Rules struct{}

// Needs implements netfilter.Extension.
func (Rules) Needs(f nft.Family) netfilter.Needs {
	return netfilter.Needs{DynamicSets: []nft.DynamicSet{unansweredSet(f), answeredSet(f)}, SeesHandshakes: true}
}

// AddChains implements netfilter.Extension. It adds no chain, because all the rules go into chains of package netfilter.
func (Rules) AddChains(*netfilter.Ruleset) {}

// AddRules adds the endpoint of a connection's first packet to the set "unanswered", unless the endpoint is in "answered". A
// reply moves the endpoint from "unanswered" to "answered". Replies on connections that conntrack calls assured are not
// examined.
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
	For         time.Duration // since the first connection; the element expires after 5 s, and a new connection adds it again
	Connections uint64
}

// readUnanswered lists the elements of the set "unanswered" in both IP families. The list is empty unless the table has
// Rules.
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
