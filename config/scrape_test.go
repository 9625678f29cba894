package config

import (
	"net/netip"
	"strings"
	"testing"
)

func TestScrapeAddress(t *testing.T) {
	for _, c := range []struct{ scrape, metrics, want, fault string }{
		{scrape: "", metrics: "127.0.0.1"},
		{scrape: "192.0.2.2", metrics: "127.0.0.1", want: "192.0.2.2:10249"},
		{scrape: "2001:db8::2", metrics: "::1", want: "[2001:db8::2]:10249"},
		{scrape: "192.0.2.2", metrics: "", want: "192.0.2.2:10249"},
		{scrape: "192.0.2.2:9100", metrics: "0.0.0.0", want: "192.0.2.2:9100"},
		{scrape: "192.0.2.2", metrics: "0.0.0.0"},
		{scrape: "192.0.2.2", metrics: "192.0.2.2"},
		{scrape: "0.0.0.0", metrics: "127.0.0.1", fault: "includes metricsBindAddress"},
		{scrape: "$(NODE_IP)", metrics: "127.0.0.1", fault: `--metrics-scrape-address: "$(NODE_IP)" is neither`},
	} {
		cfg, err := Parse([]string{"--metrics-scrape-address=" + c.scrape, "--metrics-bind-address=" + c.metrics})
		if err != nil || c.fault != "" {
			if err == nil || c.fault == "" || !strings.Contains(err.Error(), c.fault) {
				t.Errorf("%+v: the error is %v", c, err)
			}
			continue
		}
		if want, _ := netip.ParseAddrPort(c.want); cfg.ScrapeAddress != want {
			t.Errorf("%+v: got %v", c, cfg.ScrapeAddress)
		}
	}
}

func TestScrapeAddressNeedsTheNodes(t *testing.T) {
	cfg, err := Parse([]string{"--metrics-scrape-address=192.0.2.2", "--watch-nodes=false"})
	if err != nil {
		t.Fatal(err)
	}
	if warnings := strings.Join(cfg.Warnings, "\n"); !strings.Contains(warnings, "refuses the other nodes") {
		t.Errorf("the warnings are %q", warnings)
	}
}
