package takeover

import "github.com/ipvs-proxy/ipvs-proxy/netfilter"

// KubeProxy stands for the rules that kube-proxy has left on this node, whether or not there are any.
type KubeProxy struct{ Rules *netfilter.Client }

// Serving reports whether kube-proxy's rules forward Service traffic by themselves, without IPVS.
// It reports false while our nftables table keeps all Service traffic from those rules, even if the rules are still there.
func (k KubeProxy) Serving() (bool, error) {
	if tookOver, err := TookOver(k.Rules); err != nil || tookOver {
		return false, err
	}
	return k.Rules.KubeProxyTranslates()
}

// Remove removes kube-proxy's rules, from both nftables and legacy iptables.
func (k KubeProxy) Remove() error { return k.Rules.RemoveLeftovers(0) }
