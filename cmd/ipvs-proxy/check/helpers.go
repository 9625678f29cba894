package check

import (
	"os"
	"strings"
)

// natHelpers are the kernel modules that translate a protocol's related flows, such as FTP's data connections.
// nf_nat_tftp is not listed, because our rules translate TFTP's flows where that module cannot.
var natHelpers = []string{"nf_nat_ftp", "nf_nat_sip", "nf_nat_h323", "nf_nat_irc", "nf_nat_amanda"}

// conntrackHelpers warns if a NAT helper is loaded. A helper translates only a flow whose conntrack entry has a
// NAT flag, and IPVS sets none. See the test of IPS_NAT_MASK in net/netfilter/nf_conntrack_ftp.c.
func (r *report) conntrackHelpers(moduleDir string) {
	var loaded []string
	for _, module := range natHelpers {
		if _, err := os.Stat(moduleDir + "/" + module + "/initstate"); err == nil {
			loaded = append(loaded, module)
		}
	}
	if len(loaded) > 0 {
		r.warn("NAT helpers", strings.Join(loaded, ", ")+" loaded: under IPVS, these helpers translate related connections (such as FTP data) "+
			"only for clients that are masqueraded. They do not work for pods that connect to a ClusterIP, or for outside clients under a Local traffic policy")
	}
}
