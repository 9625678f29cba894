package config

import "k8s.io/kube-proxy/config/v1alpha1"

// Mode is the kube-proxy mode that the cluster is configured for. The proxy always runs IPVS. The mode selects the
// defaults that kube-proxy has in that mode, because the cluster relies on them.
type Mode string

// The values of the field "mode". An empty mode means iptables, as it does in kube-proxy.
const (
	ModeIPVS     Mode = "ipvs"
	ModeIPTables Mode = "iptables"
	ModeNFTables Mode = "nftables"
)

// Title names the mode as kube-proxy's manual does.
func (m Mode) Title() string {
	if m == ModeIPVS {
		return "IPVS"
	}
	return string(m)
}

func resolveMode(cfg *Config, mode v1alpha1.ProxyMode, r *report) {
	cfg.Mode = ModeIPTables
	switch named := Mode(mode); named {
	case ModeIPVS, ModeIPTables, ModeNFTables:
		cfg.Mode = named
	case "":
	default:
		// --cleanup accepts any mode, because the file may already be written for the program that replaces
		// this proxy.
		if !cfg.Cleanup {
			r.fault("mode", "%q is not %s, %s, %s or empty", mode, ModeIPVS, ModeIPTables, ModeNFTables)
		}
	}
}

// keepModeBehaviour turns on the settings that make IPVS behave like kube-proxy's iptables and nftables modes. It does
// nothing in the mode ipvs. The modes iptables and nftables bind no Service address. Under them, the node therefore
// answers no ARP request for a Service address, and Service traffic does not pass the INPUT chain.
func keepModeBehaviour(cfg *Config, in settings) {
	if cfg.Mode == ModeIPVS {
		return
	}
	cfg.StrictARP = true
	if !in.inputAcceptOutsideGiven {
		cfg.InputAcceptOutside = true
	}
}

// resolveMasquerade reads the masquerade settings from the same section of the file as kube-proxy does. The
// mode nftables uses the section "nftables". The modes iptables and ipvs use the section "iptables".
func resolveMasquerade(cfg *Config, in settings, r *report) {
	if cfg.Mode == ModeNFTables {
		cfg.MasqueradeAll = in.NFTables.MasqueradeAll
		cfg.MasqueradeBit = uint8(r.within("nftables.masqueradeBit", *in.NFTables.MasqueradeBit, 0, 31))
		return
	}
	cfg.MasqueradeAll = in.IPTables.MasqueradeAll
	cfg.MasqueradeBit = uint8(r.within("iptables.masqueradeBit", *in.IPTables.MasqueradeBit, 0, 31))
}
