package source

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const (
	maxSourceRanges    = 1000
	exampleSourceRange = "192.0.2.0/24"
)

// readSourceRanges fails closed. Even if it returns an error, b.SourceRanges is not nil, and holds the valid ranges.
// A list that is too long has no valid ranges. closeFamiliesWithoutRange must complete the result.
func readSourceRanges(b *cluster.Balancing, text string) error {
	b.SourceRanges = []netip.Prefix{}
	texts := items(text)
	switch {
	case len(texts) == 0:
		return errors.New("it lists no range: add one such as " + exampleSourceRange + ", or remove the annotation")
	case len(texts) > maxSourceRanges:
		return fmt.Errorf("it has %d ranges, and the limit is %d", len(texts), maxSourceRanges)
	}
	var invalid []string
	seen := sets.Set[netip.Prefix]{}
	for _, text := range texts {
		prefix, ok := parsePrefix(text)
		if !ok {
			invalid = append(invalid, text)
		} else if !seen.Has(prefix) {
			seen.Insert(prefix)
			b.SourceRanges = append(b.SourceRanges, prefix)
		}
	}
	switch {
	case len(invalid) == 0:
		return nil
	case isJSONOrYAML(text):
		return fmt.Errorf("it is JSON or YAML: write plain ranges such as %s, separated by commas", exampleSourceRange)
	case len(invalid) == 1:
		return sourceRangeMistake(invalid[0])
	}
	return fmt.Errorf("%w (%d entries are not valid)", sourceRangeMistake(invalid[0]), len(invalid))
}

func sourceRangeMistake(text string) error {
	if addr, ok := parseAddr(text); ok {
		return fmt.Errorf("%.64q has no prefix length: write %s", text, netip.PrefixFrom(addr, addr.BitLen()))
	}
	return fmt.Errorf("%.64q is not a CIDR such as %s", text, exampleSourceRange)
}

// describeClosed says what follows from an error of readSourceRanges.
func describeClosed(b cluster.Balancing) string {
	if len(b.SourceRanges) == 0 {
		return "closes the Service to all outside clients"
	}
	return "closes the Service to all outside clients except those in its valid ranges"
}

// closeFamiliesWithoutRange adds a range that admits nobody for each IP family that the source-ranges annotation gives
// no valid range. It reports such a family if the Service has it.
func closeFamiliesWithoutRange(service *cluster.Service, bad *problems) {
	valid := service.Balancing.SourceRanges
	if valid == nil {
		return
	}
	for _, family := range []struct {
		name   string
		nobody netip.Prefix
	}{{"IPv4", cluster.NoSource4}, {"IPv6", cluster.NoSource6}} {
		ipv6 := family.nobody.Addr().Is6()
		if slices.ContainsFunc(valid, func(prefix netip.Prefix) bool { return prefix.Addr().Is6() == ipv6 }) {
			continue
		}
		service.Balancing.SourceRanges = append(service.Balancing.SourceRanges, family.nobody)
		// With no valid range at all, the error of readSourceRanges has already said that the Service is closed.
		if len(valid) > 0 && service.HasFamily(ipv6) {
			bad.addf("annotation %s closes the Service to outside %s clients: it has no %[2]s range; add a range, or add %s if you want those clients shut out", keySourceRanges, family.name, family.nobody)
		}
	}
}
