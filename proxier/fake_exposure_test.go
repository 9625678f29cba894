package proxier

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
)

var (
	edgeLabel = labels.Set{"edge": "yes"}
	edgeNodes = labels.SelectorFromSet(edgeLabel)
)

// listedSets implements feature.Sets on any Kernel.
type listedSets struct{ Kernel }

func (k listedSets) ElementsIn(f nft.Family, set netfilter.Set) ([]netfilter.Element, error) {
	all, err := k.Rules.Elements(true)
	return slices.DeleteFunc(all, func(e netfilter.Element) bool { return e.Set != set || nft.FamilyOf(e.Key.Addr.Addr()) != f }), err
}

// fakeTable stands in for a perpacket.Table or an offload.Table.
type fakeTable struct{ exists *atomic.Bool }

func (fakeTable) Name() string            { return "per-packet" }
func (t fakeTable) Ensure() error         { t.exists.Store(true); return nil }
func (t fakeTable) Delete() error         { t.exists.Store(false); return nil }
func (t fakeTable) Intact() (bool, error) { return t.exists.Load(), nil }

func (fakeTable) FollowLinks(context.Context, func(error)) {}

func (r *rig) perPacketTable(f nft.Family) feature.Device {
	return fakeTable{r.perPacketTables.Of(f == nft.IPv6)}
}

var ofExposure = regexp.MustCompile(`^(nodeselector|ping|perpacket|offload)\.`)

// exposureTables lists the tables of udp-per-packet and offload.
func (r *rig) exposureTables() (lines []string) {
	if r.offloadTable.Load() {
		lines = append(lines, "offload table")
	}
	for _, f := range nft.Families(true) {
		if r.perPacketTables.Of(f == nft.IPv6).Load() {
			lines = append(lines, fmt.Sprint("per-packet table ", f))
		}
	}
	return lines
}

// exposureExtensions describes the installed rules of the features of docs/exposure.md. It is only for a fake kernel.
func (r *rig) exposureExtensions() (lines []string) {
	defer r.fake.lock()()
	for _, extension := range r.fake.installed.Extensions {
		if line := fmt.Sprintf("%T %[1]v", extension); ofExposure.MatchString(line) {
			lines = append(lines, line)
		}
	}
	return lines
}
