package source

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// These limits bound the work that one weights annotation can cause on every node.
const (
	maxWeightRules = 64
	maxPattern     = 253 // the longest name of a pod or node
	maxStars       = 4
	maxWeight      = 10_000
)

func readWeights(b *cluster.Balancing, text string) error {
	texts := items(text)
	if len(texts) > maxWeightRules {
		return fmt.Errorf("it has %d rules, and %d is the most", len(texts), maxWeightRules)
	}
	var rules []cluster.WeightRule
	var shares cluster.Share
	for _, text := range texts {
		var rule cluster.WeightRule
		selector, amount, _ := strings.Cut(text, "=")
		err := readAmount(&rule, strings.TrimSpace(amount))
		if err == nil {
			err = readSelector(&rule, selector)
		}
		if err != nil {
			return fmt.Errorf("in the rule %.80q, %w", text, err)
		}
		rules = append(rules, rule)
		shares += rule.Share
	}
	if shares > cluster.WholeShare {
		return fmt.Errorf("its percentages add up to %v", shares)
	}
	b.Weights = rules
	return nil
}

var percentage = regexp.MustCompile(`^(\d{1,3}(?:\.\d\d?)?) *%$`)

func readAmount(rule *cluster.WeightRule, text string) error {
	if match := percentage.FindStringSubmatch(text); match != nil {
		percent, err := strconv.ParseFloat(match[1], 64)
		rule.Share = cluster.Share(math.Round(100 * percent))
		return err
	}
	weight, err := strconv.ParseUint(text, 10, 32)
	if err != nil || weight > maxWeight {
		return fmt.Errorf(`the end is not "=" and a whole number from 0 to %d, or a percentage such as 10%% or 0.25%%`, maxWeight)
	}
	rule.Weight = uint32(weight)
	return nil
}

func readSelector(rule *cluster.WeightRule, text string) error {
	subject, pattern, hasPattern := strings.Cut(text, ":")
	rule.Subject = cluster.Subject(strings.TrimSpace(subject))
	rule.Pattern = strings.TrimSpace(pattern)
	switch {
	case !hasPattern && (rule.Subject == cluster.Anything || rule.Relative()):
		return nil
	case rule.Subject != cluster.PodName && rule.Subject != cluster.NodeName && rule.Subject != cluster.ZoneName:
		return errors.New(`the start is not "pod:", "node:", "zone:", "same-node", "same-zone" or "*"`)
	case rule.Pattern == "" || len(rule.Pattern) > maxPattern || strings.Count(rule.Pattern, "*") > maxStars || strings.ContainsAny(rule.Pattern, "?[]\\ "):
		return fmt.Errorf(`the name is not one such as "web-1" or "web-*", with %d stars at most and no other wildcard`, maxStars)
	}
	return nil
}
