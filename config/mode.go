package config

import "k8s.io/kube-proxy/config/v1alpha1"

// Mode is the kube-proxy mode that the cluster is configured for. The proxy
// always runs IPVS. The mode selects the defaults that the cluster relies on.
type Mode string

// The values of mode. An empty one means iptables, as it does to kube-proxy.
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
		// Cleanup is for a node that moves on, whose file may already be for another program.
		if !cfg.Cleanup {
			r.fault("mode", "%q is not %s, %s, %s or empty", mode, ModeIPVS, ModeIPTables, ModeNFTables)
		}
	}
}

// keepModeBehaviour turns on what needs no setting in kube-proxy's iptables and nftables modes. Those modes
// bind no Service address, so the node answers no ARP for one, and Service traffic does not cross INPUT.
func keepModeBehaviour(cfg *Config, in settings) {
	if cfg.Mode == ModeIPVS {
		return
	}
	cfg.StrictARP = true
	if !in.inputAcceptOutsideGiven {
		cfg.InputAcceptOutside = true
	}
}

// resolveMasquerade reads the section that kube-proxy reads in the mode. Its IPVS mode reads iptables.
func resolveMasquerade(cfg *Config, in settings, r *report) {
	if cfg.Mode == ModeNFTables {
		cfg.MasqueradeAll = in.NFTables.MasqueradeAll
		cfg.MasqueradeBit = uint8(r.within("nftables.masqueradeBit", *in.NFTables.MasqueradeBit, 0, 31))
		return
	}
	cfg.MasqueradeAll = in.IPTables.MasqueradeAll
	cfg.MasqueradeBit = uint8(r.within("iptables.masqueradeBit", *in.IPTables.MasqueradeBit, 0, 31))
}
