package manifests

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// Helm must refuse a configuration, and name the field, exactly if the proxy would not start with it.
func TestHelmAgreesWithTheProxy(t *testing.T) {
	c := copyChart(t)
	for field, samples := range map[string][]string{
		"ipvs.scheduler":                {`bogus`, `RR`, `""`, `twos`},
		"ipvs.syncPeriod":               {`soon`, `"30"`, `-1s`, `1d`, `1m30.5s`, `"0"`},
		"ipvs.excludeCIDRs":             {`[10.0.0.1]`, `[10.0.0.0/33]`, `[10.0.0.0/8, "fd00::/64"]`},
		"ipvs.tcpTimeout":               {`500ms`, `1500ms`, `0s`, `15m`},
		"conntrack.tcpCloseWaitTimeout": {`1 hour`, `0.5s`, `1h0m0s`},
		"conntrack.min":                 {`-1`, `0`, `4294967296`},
		"iptables.masqueradeBit":        {`32`, `31`},
		"oomScoreAdj":                   {`-1001`, `1000`},
		"clientConnection.burst":        {`-1`, `0`},
		"logging.format":                {`yaml`, `json`},
		"logging.verbosity":             {`-1`, `4`},
		"detectLocalMode":               {`clusterCIDR`, `NodeCIDR`, `BridgeInterface`, `InterfaceNamePrefix`},
		"bindAddress":                   {`localhost`, `10.0.0.256`, `10.0.0.1:80`, `"::"`, `"::ffff:10.0.0.1"`},
		"metricsBindAddress":            {`":10249"`, `0.0.0.0:65536`, `0.0.0.0:65535`, `"[::1]:10249"`},
		"clusterCIDR":                   {`10.244.0.0`, `"10.0.0.0/8,11.0.0.0/8"`, `"fd00::/129"`, `"fd00::/48, 10.244.0.0/16"`},
		"nodePortAddresses":             {`[eth0]`, `[primary, localhost, 192.0.2.0/24]`},
	} {
		for _, sample := range samples {
			t.Run(field+"="+sample, func(t *testing.T) {
				t.Parallel()
				names := strings.Split(field, ".")
				setting := sample
				for _, name := range slices.Backward(names[1:]) {
					setting = fmt.Sprintf("{%s: %s}", name, setting)
				}
				setting = names[0] + ": " + setting
				file := filepath.Join(t.TempDir(), "config.yaml")
				write(t, file, "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: ipvs\n"+setting+"\n")
				_, proxyErr := config.Parse([]string{"--config=" + file, "--hostname-override=node1"})
				_, helmErr := c.run(t, "config: {"+setting+"}", "template")
				if (proxyErr == nil) != (helmErr == nil) || helmErr != nil && !strings.Contains(helmErr.Error(), names[len(names)-1]) {
					t.Errorf("the proxy says %v\nHelm says %v", proxyErr, helmErr)
				}
			})
		}
	}
}
