package source

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// These limits bound the work that one weights annotation can cause on every node.
const (
	maxWeightRules = 64
	maxPattern     = 253 // the longest name of a pod or node
	maxStars       = 4
	maxWeight      = 10_000
)

// These show the form of a rule in messages.
const (
	exampleRule        = "pod:web-canary-*=10%"
	exampleServiceRule = "service:web-canary=10%"
)

func readWeights(b *cluster.Balancing, text string) error {
	if isJSONOrYAML(text) {
		return fmt.Errorf("it is JSON or YAML: write plain rules such as %s, separated by commas", exampleRule)
	}
	texts := items(text)
	if len(texts) > maxWeightRules {
		return fmt.Errorf("it has %d rules, and the limit is %d", len(texts), maxWeightRules)
	}
	var rules []cluster.WeightRule
	var shares cluster.Share
	for _, text := range texts {
		rule, err := readRule(text)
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

var (
	// secondRule matches the end of one rule and the start of the next, with no comma between them.
	secondRule = regexp.MustCompile(`=\s*[\d.]+ *%?[\s;|&]+\S.*=`)
	// labelSelector matches a rule that starts with "label:", or that has a word between its first "=" and a later "=" or ":".
	labelSelector = regexp.MustCompile(`(?i)^(labels?|selector)\s*[:=]|^[^=]*=+\s*[\w.-]+\s*[=:]`)
	// equalsForColon matches a rule such as pod=web-1=10.
	equalsForColon = regexp.MustCompile(`^(pod|node|zone|service)\s*=\s*[a-z*]`)
)

// readRule reads one rule. If the rule is invalid, the error names a mistake in its overall form before it blames a part.
func readRule(text string) (rule cluster.WeightRule, err error) {
	selector, amount, hasAmount := strings.Cut(text, "=")
	err = cmp.Or(readSelector(&rule, selector), readAmount(&rule, strings.TrimSpace(amount)))
	switch {
	case err == nil:
	case secondRule.MatchString(text):
		err = errors.New("several rules run together: separate rules by commas")
	case equalsForColon.MatchString(text):
		err = fmt.Errorf(`write ":" and not "=" after %q, as in %s`, equalsForColon.FindStringSubmatch(text)[1], exampleRule)
	case labelSelector.MatchString(text):
		err = errors.New("endpoints cannot be selected by label, because EndpointSlices carry no pod labels: name a Service that selects the pods, as in " + exampleServiceRule)
	case strings.Contains(amount, "="):
		err = errors.New(`there is more than one "="`)
	case readAmount(&cluster.WeightRule{}, text) == nil:
		err = fmt.Errorf("the number has no group of endpoints before it: write a rule such as %s (write decimals with a point, not a comma)", exampleRule)
	case !hasAmount:
		err = errors.New(`there is no "=" before a weight or a percentage: write a rule such as ` + exampleRule)
	}
	return rule, err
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
		return fmt.Errorf(`the value after "=" must be a whole number from 0 to %d, or a percentage such as 10%% or 0.25%%`, maxWeight)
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
	case rule.Subject == cluster.ServiceName:
		return checkServiceName(rule.Pattern)
	case rule.Subject != cluster.PodName && rule.Subject != cluster.NodeName && rule.Subject != cluster.ZoneName:
		return errors.New(`the group must be "pod:", "node:", "zone:", "service:", "same-node", "same-zone" or "*", as in ` + exampleRule)
	case rule.Pattern == "" || len(rule.Pattern) > maxPattern || strings.Count(rule.Pattern, "*") > maxStars || strings.ContainsAny(rule.Pattern, "?[]\\ "):
		return fmt.Errorf(`the name must look like "web-1" or "web-*", with at most %d stars and no other wildcard`, maxStars)
	}
	return nil
}

func checkServiceName(name string) error {
	switch {
	case strings.ContainsAny(name, "*?"):
		return errors.New("write the Service's full name, with no wildcard, as in " + exampleServiceRule)
	case strings.ContainsAny(name, "/."):
		return errors.New("the Service must be in the same namespace: write its name without the namespace, as in " + exampleServiceRule)
	case len(validation.IsDNS1123Label(name)) > 0:
		return errors.New("the Service's name is not valid: write a rule such as " + exampleServiceRule)
	}
	return nil
}

// dropWeightsThatNameItself ignores the weights annotation if a rule names the annotated Service.
func dropWeightsThatNameItself(service *cluster.Service, bad *problems) {
	for _, rule := range service.Balancing.Weights {
		if rule.Subject == cluster.ServiceName && rule.Pattern == service.Name.Name {
			bad.addf("annotation %s is ignored: %s names this Service itself: name another Service, or write * for all endpoints", keyWeights, rule.Selector())
			service.Balancing.Weights = nil
			return
		}
	}
}
