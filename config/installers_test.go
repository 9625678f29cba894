package config

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestInstallers(t *testing.T) {
	const rancherArgs = "--cluster-cidr=10.42.0.0/16 --conntrack-max-per-core=0 --conntrack-tcp-timeout-close-wait=0s " +
		"--conntrack-tcp-timeout-established=0s --healthz-bind-address=127.0.0.1 --hostname-override=n1 " +
		"--kubeconfig=/agent/kubeproxy.kubeconfig --proxy-mode=ipvs"
	rancher := func(c *Config) {
		c.NodeName = "n1"
		c.Client.Kubeconfig = "/agent/kubeproxy.kubeconfig"
		c.DetectLocal.ClusterCIDRs = cidrs("10.42.0.0/16")
		c.Conntrack = Conntrack{Min: 131072}
		c.HealthzAddress = netip.MustParseAddrPort("127.0.0.1:10256")
	}
	for name, tc := range map[string]struct {
		file, args string
		want       func(*Config)
		warned     []string
	}{
		"kubeadm 1.13": {
			file: readTestdata(t, "kubeadm-1.13.yaml"),
			want: func(c *Config) {
				c.Client.Kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"
				c.DetectLocal.ClusterCIDRs = cidrs("10.244.0.0/16")
			},
			warned: []string{"conntrack.max", "resourceContainer", "udpIdleTimeout"},
		},
		"kubespray": {
			file: readTestdata(t, "kubespray.yaml"),
			want: func(c *Config) {
				c.NodeName = "node1"
				c.StrictARP = true
				c.ExcludeCIDRs = cidrs("192.0.2.0/24")
				c.DetectLocal.ClusterCIDRs = cidrs("10.233.64.0/18", "fd85:ee78:d8a6:8607::1:0/112")
			},
			warned: []string{"udpIdleTimeout"},
		},
		"k3s and RKE2": {args: rancherArgs, want: rancher},
		"retired flags": {
			args:   rancherArgs + " --logtostderr=false --log_file /var/log/kube-proxy.log --resource-container=",
			want:   rancher,
			warned: []string{"--logtostderr", "--log-file", "--resource-container"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := parse(t, tc.file, tc.args)
			if err != nil {
				t.Fatal(err)
			}
			want := defaultConfig(t)
			tc.want(want)
			if diff := cmp.Diff(want, got, compareConfigs); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			if len(got.Warnings) != len(tc.warned) {
				t.Fatalf("got the warnings %q, want one for each of %q", got.Warnings, tc.warned)
			}
			for i, subject := range tc.warned {
				if !strings.Contains(got.Warnings[i], subject) {
					t.Errorf("the warning %q is not about %s", got.Warnings[i], subject)
				}
			}
		})
	}
}
