package dump

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// fixedProxy is a running proxy that knows testdata/cluster.
type fixedProxy struct {
	*view
	store *cluster.Store
	err   error
}

func (p *fixedProxy) ViewNode(context.Context) (plan.Node, error) { return *p.node, p.err }

func (p *fixedProxy) ViewServices(_ context.Context, names []cluster.Name) (views []proxier.ServiceView, _ error) {
	for _, v := range p.services {
		if slices.Contains(names, v.Object.Name) {
			views = append(views, *v)
		}
	}
	return views, nil
}

var liveEjections = map[cluster.Name]plan.Ejections{webName: {ip("10.244.2.6"): {Evidence: plan.EndpointSilent}}}

func (p *fixedProxy) ViewEjections(context.Context) (map[cluster.Name]plan.Ejections, error) {
	return liveEjections, nil
}

func (p *fixedProxy) ViewSummary(context.Context) (proxier.Summary, error) {
	if p.err != nil {
		return proxier.Summary{}, p.err
	}
	return proxier.Summary{
		Services: 4, Endpoints: 10, VirtualServers: 8, Ejected: map[cluster.Name]int{webName: 1},
		FailedWrites: map[cluster.Name]proxier.FailedWrite{webName: {At: noon.Add(-2 * time.Second), Error: "no buffer space", Pending: true}},
	}, nil
}

func (p *fixedProxy) Status() healthcheck.Status {
	return healthcheck.Status{Healthy: true, Ready: p.err == nil}
}

// noon is 12 hours into the time of a synctest bubble.
var noon = time.Date(2000, 1, 1, 12, 0, 0, 0, time.UTC)

// serve runs such a proxy, and returns the dump's inputs beside it. They reach no cluster.
func serve(t *testing.T) (*fixedProxy, Inputs) {
	t.Helper()
	c := newCommand(t, "")
	object, _ := c.store.Service(webName)
	object.Balancing.OutlierDetection = new(true)
	object.Balancing.Flags = new(ipvs.Flags(0))
	c.ejections = liveEjections
	seen, err := c.dryView()
	if err != nil {
		t.Fatal(err)
	}
	seen.node.Daemons = plan.Daemons{tcp("0.0.0.0:22"): true}
	v := seen.services[slices.IndexFunc(seen.services, func(v *proxier.ServiceView) bool { return v.Object.Name.Name == "web" })]
	v.Reals = []proxier.RealView{
		{Key: web, Addr: at("10.244.2.2:8080"), Warming: true, Since: noon.Add(-20 * time.Second), Until: noon.Add(40 * time.Second)},
		{Key: web, Addr: at("10.244.2.4:8080"), Since: noon.Add(-time.Minute), Until: noon.Add(4 * time.Minute)},
		{Key: web, Addr: at("10.244.9.9:8080"), Pod: "web-gone", Since: noon.Add(-time.Hour)},
	}
	v.EjectedAt = map[netip.Addr]time.Time{ip("10.244.2.6"): noon.Add(-5 * time.Second)}
	v.Suspects = plan.Suspects{ip("10.244.1.1"): plan.EjectionLimit}
	v.FailedWrite = &proxier.FailedWrite{At: noon.Add(-2 * time.Second), Error: "bind 10.96.0.10: no buffer space", Pending: true}
	v.Rivals = []cluster.Name{{Namespace: "kube-system", Name: "dns"}}

	proxy := &fixedProxy{view: seen, store: c.store}
	dir := filepath.Join(t.TempDir(), "run")
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- (&Server{Version: "v1", Config: c.config, Store: c.store, Proxier: proxy}).Serve(ctx, dir)
	}()
	t.Cleanup(func() {
		stop()
		if <-done != nil {
			t.Error("the server failed")
		}
	})
	for client := (proxyClient{dir: dir, version: "v1"}); len(done) == 0 && wait.Sleep(ctx, time.Millisecond); {
		if _, err := client.ask(ctx, filter{}); err == nil {
			break
		}
	}
	return proxy, Inputs{
		SocketDir: dir, Version: "v1", ProxyArgs: func() host.CommandLine { return host.CommandLine{} },
		Follow: func(context.Context, *config.Config) (*cluster.Store, error) { return nil, errNoAPI },
	}
}

func beside(t *testing.T, in Inputs, args string) *command {
	t.Helper()
	o, flags, err := parse(strings.Fields(args))
	c := &command{options: o, kernel: fixedKernel()}
	if err := errors.Join(err, c.findCluster(t.Context(), flags, in)); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestOutputsBesideAProxy(t *testing.T) {
	_, in := serve(t)
	for name, args := range map[string]string{
		"live-table":              "default/web",
		"live-json":               "-o json --pod default/web-2",
		"live-explain":            "--explain default/web",
		"live-connections":        "--connections",
		"live-connections-of-pod": "--connections --pod default/web-gone -o json",
	} {
		c := beside(t, in, args)
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(noon))
			got, err := printed(t.Context(), c)
			if err != nil {
				t.Error(err)
			}
			checkGolden(t, name, got)
		})
	}
}

func TestAViewCrossesTheSocketWhole(t *testing.T) {
	proxy, in := serve(t)
	got := beside(t, in, "").proxyView
	byName := func(a, b *proxier.ServiceView) int { return a.Object.Name.Compare(b.Object.Name) }
	slices.SortFunc(got.services, byName)
	want := slices.SortedFunc(slices.Values(proxy.services), byName)
	alike := cmp.Options{cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Addr{}, netip.AddrPort{}, netip.Prefix{}), cmpopts.IgnoreUnexported(plan.Ramp{})}
	if diff := cmp.Diff(proxy.node, got.node, alike) + cmp.Diff(want, got.services, alike); diff != "" {
		t.Errorf("-sent +received:\n%s", diff)
	}
}

func TestOnlyWhatIsAskedForIsSent(t *testing.T) {
	_, in := serve(t)
	for args, want := range map[string]string{"default/web": "web dns", "--pod default/web-1": "web dns", "kube-system/dns": "dns", "--pod default/none": ""} {
		var got []string
		for _, v := range beside(t, in, args).proxyView.services {
			got = append(got, v.Object.Name.Name)
		}
		if diff := cmp.Diff(want, strings.Join(got, " ")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", args, diff)
		}
	}
}

func TestWhenTheDumpDoesWithoutTheProxy(t *testing.T) {
	const same = "--manifests=testdata/cluster --hostname-override=node1 --cluster-cidr=10.244.0.0/16 --ipvs-exclude-cidrs=172.16.0.0/12"
	proxy, in := serve(t)
	for args, uses := range map[string]bool{
		same: true, same + " --ipvs-scheduler=lc": false, same + " --outlier-detection": false, "--manifests=testdata": false,
		"--diff": false,
	} {
		if c := beside(t, in, args); (c.proxyView != nil) != uses || c.noProxyView != nil || uses == errors.Is(c.noCluster, errNoAPI) {
			t.Errorf("%s: has a view: %t; the errors are %v and %v", args, c.proxyView != nil, c.noProxyView, c.noCluster)
		}
	}

	if c := beside(t, in, "--explain default/skipped"); !errors.Is(c.noCluster, errNoAPI) || !errors.Is(c.run(t.Context(), nil), ErrNoMatch) {
		t.Errorf("for a Service that the proxy lacks, the cluster was not asked, or its fault hid the answer: %v", c.noCluster)
	}

	other := in
	other.Version = "v2"
	if got, _ := printed(t.Context(), beside(t, other, "")); !strings.Contains(got, "did not send its view of the cluster: the proxy's version is v1, but this program's version is v2") {
		t.Errorf("beside another version:\n%s", got)
	}
	proxy.err = proxier.ErrNoView
	if got, _ := printed(t.Context(), beside(t, in, "-o json")); !strings.Contains(got, `"viewMissing": "the proxy has not synced yet`) {
		t.Errorf("beside a proxy that is starting:\n%s", got)
	}
}

func TestTheSocketIsClosedToOtherUsers(t *testing.T) {
	dir := t.TempDir()
	path, _ := socketPath(dir)
	if err := errors.Join(os.Chmod(dir, 0o777), os.WriteFile(path, nil, 0o666)); err != nil {
		t.Fatal(err)
	}
	listener, err := listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	for _, name := range []string{dir, path} {
		if info, err := os.Stat(name); err != nil || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s: %v, %v", name, info.Mode(), err)
		}
	}
}

func TestADryRunHasOnlyARunningProxysEjections(t *testing.T) {
	_, in := serve(t)
	in.Follow = func(context.Context, *config.Config) (*cluster.Store, error) { return newCommand(t, "").store, nil }
	alone := in
	alone.SocketDir = t.TempDir()
	for _, tc := range []struct {
		in   Inputs
		args string
		want map[cluster.Name]plan.Ejections
	}{{in, "--diff", liveEjections}, {in, "--diff --ipvs-scheduler=lc", liveEjections}, {alone, "--diff", nil}} {
		c := beside(t, tc.in, tc.args)
		var got map[cluster.Name]plan.Ejections
		c.kernel.DryRun = func(_ context.Context, options proxier.Options) (*proxier.Writes, error) {
			got = options.Ejections
			return &proxier.Writes{}, nil
		}
		if _, err := printed(t.Context(), c); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tc.args, diff)
		}
	}
}
