package dump

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func newCommand(t *testing.T, args string) *command {
	t.Helper()
	return newCommandIn(t, "testdata/cluster", args)
}

func newCommandIn(t *testing.T, manifests, args string) *command {
	t.Helper()
	o, flags, err := parse(strings.Fields(args + " --manifests=" + manifests +
		" --hostname-override node1 --cluster-cidr=10.244.0.0/16 --ipvs-exclude-cidrs=172.16.0.0/12"))
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := configure(flags, nil)
	if err != nil {
		t.Fatal(err)
	}
	from, err := source.NewManifests(source.ManifestsConfig{Dir: cfg.Manifests, NodeName: cfg.NodeName})
	if err != nil {
		t.Fatal(err)
	}
	store, err := source.FirstView(t.Context(), from)
	if err != nil {
		t.Fatal(err)
	}
	return &command{options: o, config: cfg, kernel: fixedKernel(), store: store}
}

func printed(ctx context.Context, c *command) (string, error) {
	var text strings.Builder
	err := c.print(ctx, &text)
	return text.String(), err
}

func checkGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", name+".golden")
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), got); diff != "" {
		t.Errorf("%s, which -update rewrites (-want +got):\n%s", path, diff)
	}
}

var webName = cluster.Name{Namespace: "default", Name: "web"}

var errNoAPI = errors.New("the API server is down")

func withoutCluster(c *command) {
	c.store = nil
	c.noCluster = errNoAPI
}

func TestOutputs(t *testing.T) {
	for name, tc := range map[string]struct {
		args string
		edit func(*command)
		err  error
	}{
		"table":               {},
		"table-colour":        {edit: func(c *command) { c.screen.colour = true }},
		"table-without-names": {edit: withoutCluster},
		"table-of-namespace":  {args: "-n edge"},
		"table-of-endpoint":   {args: "[fd00:244::1]:53"},
		"wide":                {args: "-o wide default/web"},
		"json":                {args: "-o json ingress -n edge"},
		"json-without-names":  {args: "-o json 10.96.0.10", edit: withoutCluster},
		"json-of-nothing":     {args: "-o json 10.96.0.10:81", err: ErrNoMatch},
		"ipvsadm":             {args: "-o ipvsadm"},
		"diff":                {args: "--diff", edit: outOfStep, err: ErrDiffers},
		"diff-of-service":     {args: "--diff default/web", edit: outOfStep, err: ErrDiffers},
		"diff-in-step":        {args: "--diff"},
		"table-of-pod":        {args: "--pod default/web-canary"},
		"explain-weights":     {args: "--explain default/web"},
		"explain-json":        {args: "--explain -o json --from=outside edge/ingress"},
		"explain-namespace":   {args: "--explain -n edge"},
		"explain-by-address":  {args: "--explain fd00:96::a"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCommand(t, tc.args)
			if tc.edit != nil {
				tc.edit(c)
			}
			got, err := printed(t.Context(), c)
			if !errors.Is(err, tc.err) {
				t.Errorf("got the error %v, want %v", err, tc.err)
			}
			checkGolden(t, name, got)
		})
	}
}

func TestAnEjectionShowsWithItsEvidence(t *testing.T) {
	for args, want := range map[string]string{
		"default/web":           "In default/web, web-2 (10.244.2.2:8080 on node2) is ejected: its node did not answer",
		"--explain default/web": "web-2 (10.244.2.2:8080 on node2) gets none: it is ejected",
		"-o json default/web":   `"ejected"`,
	} {
		for _, detects := range []bool{true, false} {
			c := newCommand(t, args)
			c.config.OutlierDetection = detects
			c.ejections = map[cluster.Name]plan.Ejections{webName: {ip("10.244.2.2"): {Evidence: plan.NodeSilent}}}
			if got, err := printed(t.Context(), c); err != nil || strings.Contains(got, want) != detects {
				t.Errorf("%s, with detection %t: got %v and\n%s", args, detects, err, got)
			}
		}
	}
}

func TestWatchRefreshesUntilItIsStopped(t *testing.T) {
	c := newCommand(t, "--watch 10.96.0.10:80")
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		first := time.Now().Format(time.TimeOnly)
		second := time.Now().Add(refreshPeriod).Format(time.TimeOnly)
		time.AfterFunc(time.Second, func() { c.store.DeleteService(cluster.Name{Namespace: "default", Name: "web"}) })
		got, err := printed(ctx, c)
		if err != nil {
			t.Fatal(err)
		}
		checkGolden(t, "watch", strings.NewReplacer(first, "FIRST", second, "SECOND").Replace(got))
	})
}

func TestJSONKeepsTextAndIsDocumented(t *testing.T) {
	text, _ := printed(t.Context(), newCommand(t, "-o json kube-system/dns"))
	var doc output.Table
	if err := json.Unmarshal([]byte(text), &doc); err != nil {
		t.Fatal(err)
	}
	if pod := doc.VirtualServers[0].RealServers[0].Pod; pod != "dns-\x1b[31m\t\u202e\u009b\nforged" || strings.ContainsAny(text, "\x1b\u202e\u009b") {
		t.Errorf("the pod's name reads back as %q from %q", pod, text)
	}

	manual, err := os.ReadFile("../../../docs/debugging.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, typ := range []reflect.Type{
		reflect.TypeFor[output.Table](), reflect.TypeFor[output.VirtualServer](), reflect.TypeFor[output.Service](),
		reflect.TypeFor[output.RealServer](), reflect.TypeFor[output.Figures](), reflect.TypeFor[output.Set](),
		reflect.TypeFor[output.FailedWrite](), reflect.TypeFor[output.Connection](), reflect.TypeFor[output.Freshness](),
		reflect.TypeFor[output.Status](), reflect.TypeFor[output.Explanation](), reflect.TypeFor[output.Line](),
	} {
		for _, field := range reflect.VisibleFields(typ) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("docs/debugging.md lacks the field `%s`", name)
			}
		}
	}
}

func TestWhatCannotBeShown(t *testing.T) {
	for args, want := range map[string]error{
		"--diff": errNoAPI, "--explain 10.96.0.10": errNoAPI, "default/web": errNoAPI, "-n default": errNoAPI,
		"--diff default/none": ErrNoMatch, "--explain default/none": ErrNoMatch, "default/none": ErrNoMatch,
		"--pod default/none": ErrNoMatch, "--connections --pod default/none": ErrNoMatch, "--pod default/web-1": errNoAPI,
	} {
		c := newCommand(t, args)
		if errors.Is(want, errNoAPI) {
			withoutCluster(c)
		}
		if _, err := printed(t.Context(), c); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", args, err, want)
		}
	}
}

func TestBadCommandLines(t *testing.T) {
	for args, want := range map[string]string{
		"-o yaml":                  `-o "yaml" is not table,`,
		"web":                      `"web" is not NAMESPACE/NAME or ADDRESS`,
		"10.96.0.1:http":           "is not NAMESPACE",
		"10.96.0.0/12/":            "is not NAMESPACE",
		"-n a b/web":               `is not in the namespace "a"`,
		"a/b c/d":                  `unexpected argument "c/d"`,
		"--explain":                "needs a Service",
		"--diff --explain":         "either",
		"--diff -o json":           "cannot be combined with -o or --watch",
		"--pod web-1":              `"web-1" is not the NAMESPACE/NAME of a pod`,
		"--pod a/web-1 b/web":      `is not in the namespace "a"`,
		"--connections -o wide":    "-o wide or -o ipvsadm",
		"--status a/web":           "--status can be combined only with -o json",
		"--status -o wide":         "--status can be combined only with -o json",
		"a/web --from=pod":         "--from needs --explain",
		"a/web --explain --from=x": `"x" is not pod, node, outside or an IP address`,
		"a/web --explain -o wide":  "-o wide or -o ipvsadm",
		"--nonsense":               "unknown flag: --nonsense",
		"--drain-timeout=no":       "drain-timeout",
	} {
		if _, _, err := parse(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestFlagsForAnotherActionAreRefused(t *testing.T) {
	for _, flag := range []proxyFlag{{"version", "true"}, {"cleanup", "true"}, {"init-only", "true"}, {"write-config-to", "out.yaml"}} {
		_, err := configure([]proxyFlag{flag, {"manifests", "testdata/cluster"}}, nil)
		if !errors.Is(err, config.ErrUsage) || !strings.Contains(err.Error(), "combined with --"+flag.name) {
			t.Errorf("--%s: got %v, want a usage error that names it", flag.name, err)
		}
	}
	if _, err := configure(nil, func() host.CommandLine { return host.CommandLine{Args: []string{"--cleanup"}} }); err != nil {
		t.Errorf("beside a running --cleanup: %v", err)
	}
}

func TestColourOnlyOnATerminalThatWantsIt(t *testing.T) {
	for _, tc := range []struct {
		terminal      bool
		term, noColor string
		want          screen
	}{
		{true, "xterm", "", screen{redraw: true, colour: true}},
		{true, "xterm", "1", screen{redraw: true}},
		{true, "dumb", "", screen{}},
		{false, "xterm", "", screen{}},
	} {
		t.Setenv("TERM", tc.term)
		t.Setenv("NO_COLOR", tc.noColor)
		if got := screenOf(tc.terminal); got != tc.want {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
}

func TestInAPodWithNoProxyRunningTheConfigIsFound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.conf")
	const text = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nipvs: {scheduler: lc}\nclientConnection: {kubeconfig: /pod}\n"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("NODE_NAME", "node7")
	cfg, err := configure([]proxyFlag{{"kubeconfig", "/mine"}}, func() host.CommandLine { return host.PodArgs("/nowhere", path) })
	if err != nil || cfg.Scheduler != "lc" || cfg.NodeName != "node7" || cfg.Client.Kubeconfig != "/mine" {
		t.Errorf("got %+v and %v", cfg, err)
	}
}

func TestRelativePathsStartAtTheProxysFolder(t *testing.T) {
	dir := t.TempDir()
	const text = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nclientConnection: {kubeconfig: auth/kubeconfig}\n"
	if err := os.WriteFile(filepath.Join(dir, "config.conf"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string][2]string{
		"--config config.conf":    {filepath.Join(dir, "auth/kubeconfig"), ""},
		"--kubeconfig=admin.conf": {filepath.Join(dir, "admin.conf"), ""},
		"--kubeconfig=/admin":     {"/admin", ""},
		"--manifests=objects":     {"", filepath.Join(dir, "objects")},
	} {
		cfg, err := configure(nil, func() host.CommandLine { return host.CommandLine{Args: strings.Fields(args), Dir: dir} })
		if err != nil {
			t.Fatalf("%s: %v", args, err)
		}
		if got := [2]string{cfg.Client.Kubeconfig, cfg.Manifests}; got != want {
			t.Errorf("%s: the kubeconfig and the manifests are %q, want %q", args, got, want)
		}
	}
}
