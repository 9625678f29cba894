package source

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// maxPortRanges is the most ranges that the annotation may list, counted before they are merged.
const maxPortRanges = 64

const examplePortRange = "udp/10000-20000"

var rangeProtocols = map[string]ipvs.Protocol{"tcp": ipvs.TCP, "udp": ipvs.UDP, "sctp": ipvs.SCTP}

func readPortRanges(b *cluster.Balancing, text string) error {
	if isJSONOrYAML(text) {
		return fmt.Errorf("it is JSON or YAML: write plain ranges such as %s, separated by commas", examplePortRange)
	}
	texts := items(text)
	if len(texts) > maxPortRanges {
		return fmt.Errorf("it has %d ranges, and the limit is %d", len(texts), maxPortRanges)
	}
	var ranges []cluster.PortRange
	for _, text := range texts {
		portRange, err := readPortRange(strings.ToLower(text))
		if err != nil {
			return fmt.Errorf("in the range %.60q, %w", text, err)
		}
		ranges = append(ranges, portRange)
	}
	b.PortRanges = mergePortRanges(ranges)
	return nil
}

var portRangeForm = regexp.MustCompile(`^(tcp|udp|sctp) */ *(\d+)(?: *- *(\d+))?$`)

// readPortRange reads one range, which is in lower case.
func readPortRange(text string) (cluster.PortRange, error) {
	match := portRangeForm.FindStringSubmatch(text)
	if match == nil {
		return cluster.PortRange{}, portRangeMistake(text)
	}
	first, firstErr := readPort(match[2])
	last, lastErr := readPort(cmp.Or(match[3], match[2]))
	if err := cmp.Or(firstErr, lastErr); err != nil {
		return cluster.PortRange{}, err
	}
	if first > last {
		return cluster.PortRange{}, fmt.Errorf("the higher port comes first: write %s/%d-%d", match[1], last, first)
	}
	return cluster.PortRange{Protocol: rangeProtocols[match[1]], First: first, Last: last}, nil
}

func readPort(digits string) (uint16, error) {
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("port %.20s is not between 1 and 65535", digits)
	}
	return uint16(port), nil
}

// loosePorts matches one port, or two ports with any usual separator. It captures the ports.
const loosePorts = `(\d{1,5})(?:(?:[ :.~_\p{Pd}]+| to )(\d{1,5}))?`

// These match the usual wrong forms of a range.
var (
	withoutProtocol = regexp.MustCompile(`^` + loosePorts + `$`)
	protocolLast    = regexp.MustCompile(`^` + loosePorts + `[ /:]*(tcp|udp|sctp)$`)
	otherSeparators = regexp.MustCompile(`^(tcp|udp|sctp)[ /:=]*` + loosePorts + `$`)
	portMapping     = regexp.MustCompile(`\d-\d+ *(:|=|->) *\d`)
	secondRange     = regexp.MustCompile(`\d.*[\s;|&]+(tcp|udp|sctp)\W*\d`)
	otherProtocol   = regexp.MustCompile(`^\pL[^/]*/ *\d[\d -]*$`)
)

// portRangeMistake says why text does not have the form of a range, and what to write.
func portRangeMistake(text string) error {
	ports := func(first, last string) string { return strings.TrimSuffix(first+"-"+last, "-") }
	if match := withoutProtocol.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("there is no protocol: write tcp/%s or udp/%[1]s", ports(match[1], match[2]))
	}
	if match := protocolLast.FindStringSubmatch(text); match != nil {
		return fmt.Errorf("the protocol must come first: write %s/%s", match[3], ports(match[1], match[2]))
	}
	if match := otherSeparators.FindStringSubmatch(text); match != nil {
		return fmt.Errorf(`the separators are not "/" and "-": write %s/%s`, match[1], ports(match[2], match[3]))
	}
	protocol, _, _ := strings.Cut(text, "/")
	_, known := rangeProtocols[strings.TrimSpace(protocol)]
	switch {
	case secondRange.MatchString(text):
		return errors.New("several ranges run together: separate ranges by commas")
	case portMapping.MatchString(text):
		return errors.New("a port cannot be mapped to another port: write only one range of ports, as in " + examplePortRange)
	case !known && otherProtocol.MatchString(text):
		return errors.New("the protocol is not tcp, udp or sctp: start each range with one of these protocols, as in " + examplePortRange)
	}
	return errors.New("the form is not PROTOCOL/PORT or PROTOCOL/FIRST-LAST, as in " + examplePortRange)
}

// mergePortRanges sorts ranges, and joins the ranges that overlap or touch.
func mergePortRanges(ranges []cluster.PortRange) (merged []cluster.PortRange) {
	slices.SortFunc(ranges, func(a, b cluster.PortRange) int {
		return cmp.Or(cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.First, b.First))
	})
	for _, next := range ranges {
		i := len(merged) - 1
		if i >= 0 && merged[i].Protocol == next.Protocol && next.First-1 <= merged[i].Last {
			merged[i].Last = max(merged[i].Last, next.Last)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}
