package config

import (
	"maps"
	"slices"
)

// The two feature gates of kube-proxy that the proxy obeys. Both are on by default, and switching either off
// changes what is proxied.
const (
	gateExternalIPs = "AllowServiceExternalIPs"
	gateNodeHints   = "PreferSameTrafficDistribution"
)

func resolveGates(cfg *Config, gates map[string]bool, r *report) {
	for _, gate := range slices.Sorted(maps.Keys(gates)) {
		switch on := gates[gate]; {
		case gate == gateExternalIPs:
			cfg.IgnoreExternalIPs = !on
		case gate == gateNodeHints:
			cfg.IgnoreNodeHints = !on
		case on && (gate == "ComponentFlagz" || gate == "ComponentStatusz"):
			// The proxy always serves /flagz and /statusz, so these gates need no warning.
		default:
			r.warn("feature gate %q is ignored: only %s and %s have an effect", gate, gateExternalIPs, gateNodeHints)
		}
	}
}

// gates returns the feature gates that are not at their default.
func (c *Config) gates() map[string]bool {
	gates := map[string]bool{gateExternalIPs: !c.IgnoreExternalIPs, gateNodeHints: !c.IgnoreNodeHints}
	maps.DeleteFunc(gates, func(_ string, on bool) bool { return on })
	return gates
}
