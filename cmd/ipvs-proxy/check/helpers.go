package check

import (
	"os"
	"strings"
)

// natHelpers are the modules that translate the related flows of a protocol. TFTP's is
// not among them: our rules do its work where it cannot.
var natHelpers = []string{"nf_nat_ftp", "nf_nat_sip", "nf_nat_h323", "nf_nat_irc", "nf_nat_amanda"}

// conntrackHelpers warns of loaded helpers. They translate only a flow that has a NAT flag, and IPVS sets none.
func (r *report) conntrackHelpers(moduleDir string) {
	var loaded []string
	for _, module := range natHelpers {
		if _, err := os.Stat(moduleDir + "/" + module + "/initstate"); err == nil {
			loaded = append(loaded, module)
		}
	}
	if len(loaded) > 0 {
		r.warn("NAT helpers", strings.Join(loaded, ", ")+" loaded: under IPVS a helper translates a Service's related connections "+
			"only for clients that are masqueraded, so not for pods at a ClusterIP or for outside clients under a Local policy")
	}
}
