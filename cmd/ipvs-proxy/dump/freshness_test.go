package dump

import (
	"context"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

func wantPrinted(t *testing.T, c *command, pattern string) {
	t.Helper()
	if got, err := printed(t.Context(), c); err != nil || !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("got %v, and no match for %q in:\n%s", err, pattern, got)
	}
}

func TestEveryViewShowsItsAge(t *testing.T) {
	proxy, in := serve(t)
	for _, tc := range []struct {
		since      time.Time
		text, json string
	}{
		{time.Time{}, `(?s)^[^W].*is current \(0s old\).\n$`, `"ageSeconds": ?0,\s*"stale": ?false`},
		{time.Now().Add(-time.Hour), `(?s)^WARNING: the view is stale.* for 1h0m.* is 1h0m\d+s old.\n$`, `"ageSeconds": ?36\d\d,\s*"stale": ?true`},
	} {
		proxy.store.SetOutOfContactSince(tc.since)
		for _, args := range []string{"", "default/web --explain", "--connections", "--status"} {
			wantPrinted(t, beside(t, in, args), tc.text)
			wantPrinted(t, beside(t, in, args+" -o json"), tc.json)
		}
		wantPrinted(t, beside(t, in, "-o wide"), tc.text)
		wantPrinted(t, beside(t, in, "-o ipvsadm default/web"), `^(-[Aa] .*\n)+$`)
	}
}

func TestAServiceThatAStaleProxyLacksIsNotPlanned(t *testing.T) {
	proxy, in := serve(t)
	proxy.store.SetOutOfContactSince(time.Now().Add(-time.Hour))
	in.Follow = func(context.Context, *config.Config) (*cluster.Store, error) {
		t.Error("the dump has listed the cluster")
		return nil, errNoAPI
	}
	_, err := printed(t.Context(), beside(t, in, "--explain default/new"))
	if !errors.Is(err, ErrNoMatch) || !regexp.MustCompile("stale.* for 1h0m").MatchString(err.Error()) {
		t.Errorf("got %v", err)
	}
}

func TestAViewThatWatchKeepsGrowsOld(t *testing.T) {
	proxy, in := serve(t)
	c := beside(t, in, "")
	c.proxyView.received = c.proxyView.received.Add(-time.Hour)
	proxy.err = proxier.ErrNoView
	c.askProxy(t.Context())
	wantPrinted(t, c, "^WARNING")
}
