package takeover

import "github.com/ipvs-proxy/ipvs-proxy/netfilter"

// KubeProxy stands for the rules that kube-proxy has left on this node, whether or not there are any.
type KubeProxy struct{ Rules *netfilter.Client }

// Serving reports whether kube-proxy's rules forward Service traffic by themselves, without IPVS.
// Once our table keeps them from all Services they do not, even if they could not be removed.
func (k KubeProxy) Serving() (bool, error) {
	if tookOver, err := TookOver(k.Rules); err != nil || tookOver {
		return false, err
	}
	return k.Rules.KubeProxyTranslates()
}

// Remove removes kube-proxy's rules, in both backends.
func (k KubeProxy) Remove() error { return k.Rules.RemoveLeftovers(0) }
