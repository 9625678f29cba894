package config

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func iptablesDefaults(c *Config) {
	c.Mode = ModeIPTables
	c.LocalhostNodePorts = true
	c.StrictARP = true
	c.InputAcceptOutside = true
}

func nftablesDefaults(c *Config) {
	c.Mode = ModeNFTables
	c.NodePortPrimary = true
	c.StrictARP = true
	c.InputAcceptOutside = true
}

func TestAModeBringsItsDefaults(t *testing.T) {
	const sections = "iptables: {masqueradeBit: 3, syncPeriod: 1s, minSyncPeriod: 1s}\n" +
		"nftables: {masqueradeBit: 0, masqueradeAll: true, syncPeriod: 2s, minSyncPeriod: 1s}\n"
	kubeadm := func(mode string) string {
		return strings.Replace(readTestdata(t, "kubeadm-1.34.yaml"), "mode: ipvs", "mode: "+mode, 1)
	}
	kubeadmSettings := func(c *Config) {
		c.Client.Kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"
		c.DetectLocal.ClusterCIDRs = cidrs("10.244.0.0/16")
	}
	for name, tc := range map[string]struct {
		file, args     string
		defaults, want func(*Config)
		warning        string
		flagsOnly      bool
	}{
		"no input":           {defaults: iptablesDefaults},
		"the flag, iptables": {args: "--proxy-mode=iptables", defaults: iptablesDefaults},
		"the flag, nftables": {args: "--proxy-mode=nftables", defaults: nftablesDefaults},
		"kubeadm, empty":     {file: kubeadm(`""`), defaults: iptablesDefaults, want: kubeadmSettings},
		"kubeadm, nftables":  {file: kubeadm("nftables"), defaults: nftablesDefaults, want: kubeadmSettings},
		"iptables masquerades by its own section": {
			file: typeLines + "mode: iptables\n" + sections, defaults: iptablesDefaults,
			want: func(c *Config) { c.MasqueradeBit = 3 },
		},
		"nftables masquerades by its own section": {
			file: typeLines + "mode: nftables\n" + sections, defaults: nftablesDefaults,
			want: func(c *Config) {
				c.MasqueradeBit = 0
				c.MasqueradeAll = true
			},
		},
		"nftables takes --masquerade-all, but not the bit of iptables": {
			args: "--proxy-mode=nftables --masquerade-all --iptables-masquerade-bit=3", defaults: nftablesDefaults,
			want:    func(c *Config) { c.MasqueradeAll = true },
			warning: "--iptables-masquerade-bit is ignored",
		},
		"the flag closes localhost": {
			args: "--iptables-localhost-nodeports=false", defaults: iptablesDefaults,
			want: func(c *Config) { c.LocalhostNodePorts = false },
		},
		"the field closes localhost against the keyword": {
			file: typeLines + "iptables: {localhostNodePorts: false}\nnodePortAddresses: [all, localhost]\n", defaults: iptablesDefaults,
			want:    func(c *Config) { c.LocalhostNodePorts = false },
			warning: "localhost has no effect",
		},
		"our flag keeps outside clients behind the INPUT policy": {
			file: typeLines, args: "--input-accept-outside=false", defaults: iptablesDefaults,
			want:      func(c *Config) { c.InputAcceptOutside = false },
			flagsOnly: true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := parse(t, tc.file, tc.args)
			if err != nil {
				t.Fatal(err)
			}
			want := defaultConfig(t)
			tc.defaults(want)
			if tc.want != nil {
				tc.want(want)
			}
			if diff := cmp.Diff(want, got, compareConfigs); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			warned := strings.Join(got.Warnings, "\n")
			if !strings.Contains(warned, tc.warning) || tc.warning == "" && warned != "" {
				t.Errorf("warnings = %q, want %q", warned, tc.warning)
			}
			if !tc.flagsOnly {
				checkRoundTrip(t, got)
			}
		})
	}
}

func TestNodePortAddressesInEachMode(t *testing.T) {
	const loopback = "127.0.0.0/8 ::1/128"
	for _, tc := range []struct {
		mode               Mode
		list, ranges       string
		primary, localhost bool
	}{
		{mode: ModeIPVS, list: "localhost", ranges: loopback, localhost: true},
		{mode: ModeIPVS, list: "127.0.0.0/8", ranges: loopback},
		{mode: ModeIPVS, list: "all,localhost", localhost: true},
		{mode: ModeIPVS, list: "0.0.0.0/0", ranges: "0.0.0.0/0"},
		{mode: ModeIPTables, list: "all", localhost: true},
		{mode: ModeIPTables, list: "primary", primary: true},
		{mode: ModeIPTables, list: "10.0.0.0/8", ranges: "10.0.0.0/8"},
		{mode: ModeIPTables, list: "0.0.0.0/0", ranges: "0.0.0.0/0", localhost: true},
		{mode: ModeIPTables, list: "fd00::/64", ranges: "fd00::/64", localhost: true},
		{mode: ModeIPTables, list: "127.0.0.1/32", ranges: "127.0.0.1/32 ::1/128", localhost: true},
		{mode: ModeIPTables, list: "127.0.0.2/32", ranges: "127.0.0.2/32 ::1/128"},
		{mode: ModeIPTables, list: "localhost", ranges: loopback, localhost: true},
		{mode: ModeIPTables, list: "10.0.0.0/8,127.0.0.0/8", ranges: "10.0.0.0/8 127.0.0.0/8", localhost: true},
		{mode: ModeNFTables, list: "all"},
		{mode: ModeNFTables, list: "0.0.0.0/0", ranges: "0.0.0.0/0"},
		{mode: ModeNFTables, list: "localhost", ranges: loopback, localhost: true},
		{mode: ModeNFTables, list: "primary,localhost", ranges: loopback, primary: true, localhost: true},
	} {
		t.Run(string(tc.mode)+" "+tc.list, func(t *testing.T) {
			got, err := parse(t, "", "--proxy-mode="+string(tc.mode)+" --nodeport-addresses="+tc.list)
			if err != nil {
				t.Fatal(err)
			}
			ranges := strings.Join(prefixStrings(got.NodePortCIDRs), " ")
			if ranges != tc.ranges || got.NodePortPrimary != tc.primary || got.LocalhostNodePorts != tc.localhost {
				t.Errorf("got the ranges %q, primary %t and localhost %t; want %+v", ranges, got.NodePortPrimary, got.LocalhostNodePorts, tc)
			}
			checkRoundTrip(t, got)
		})
	}
}
