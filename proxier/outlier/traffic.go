package outlier

import (
	"net/netip"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
)

// NFTables implements Traffic with this node's nftables rules.
type NFTables struct{ Rules *netfilter.Client }

// Check implements Traffic.
func (n NFTables) Check() error { return checkRules(n.Rules) }

// Unanswered implements Traffic.
func (n NFTables) Unanswered() ([]Unanswered, error) {
	return readUnanswered(n.Rules.Kernel())
}

// Listen implements Traffic.
func (n NFTables) Listen(suspects []netip.Addr) error {
	return listenToSuspects(n.Rules.Kernel(), suspects)
}

// AlsoListen implements Traffic.
func (NFTables) AlsoListen(suspects []netip.Addr) error { return addSuspects(suspects) }

// Answering implements Traffic.
func (n NFTables) Answering() (map[netip.Addr]time.Duration, error) {
	return readAnswering(n.Rules.Kernel())
}
