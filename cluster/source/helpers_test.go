package source

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"
	"go.uber.org/zap/zaptest/observer"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	ip   = netip.MustParseAddr
	cidr = netip.MustParsePrefix
	web  = cluster.Name{Namespace: "default", Name: "web"}
)

func ips(texts ...string) []netip.Addr {
	var addrs []netip.Addr
	for _, text := range texts {
		addrs = append(addrs, ip(text))
	}
	return addrs
}

func check[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{}), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fromYAML[T any](t *testing.T, text string) *T {
	t.Helper()
	obj := new(T)
	must(t, yaml.UnmarshalStrict([]byte(text), obj))
	return obj
}

// await polls until get returns want. Its deadline is under rescanPeriod, so a
// missed file event fails a test.
func await[T comparable](t *testing.T, want T, get func() T) {
	t.Helper()
	for deadline := time.Now().Add(8 * time.Second); get() != want; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("got %v, want %v", get(), want)
		}
	}
}

// running is a Source at work.
type running struct {
	*cluster.Store
	logs *observer.ObservedLogs
	// first holds the Services and peers as they were when synced was called.
	first chan string
}

func start(t *testing.T, source Source, logs *observer.ObservedLogs) *running {
	r := &running{Store: cluster.NewStore(), logs: logs, first: make(chan string, 2)}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- source.Run(ctx, r.Store, func() { r.first <- r.servicesText() + "; " + r.peersText() })
	}()
	t.Cleanup(func() {
		cancel()
		must(t, <-done)
		if len(r.first) > 0 {
			t.Errorf("synced was called unexpectedly, with %s", <-r.first)
		}
	})
	return r
}

func (r *running) awaitSynced(t *testing.T, want string) {
	t.Helper()
	await(t, true, func() bool { return len(r.first) > 0 })
	check(t, want, <-r.first)
}

// logged counts the log entries that contain text.
func (r *running) logged(text string) int {
	return r.logs.Filter(func(entry observer.LoggedEntry) bool {
		return strings.Contains(fmt.Sprint(entry.Message, entry.ContextMap()), text)
	}).Len()
}

func (r *running) awaitLog(t *testing.T, text string) {
	t.Helper()
	await(t, text, func() string {
		if r.logged(text) > 0 {
			return text
		}
		return fmt.Sprint(r.logs.All())
	})
}

// servicesText lists each Service as name=clusterIP>endpoint>endpoint.
func (r *running) servicesText() string {
	var lines []string
	for _, service := range r.Services() {
		line := service.Name.Name + "=" + strings.Trim(fmt.Sprint(service.ClusterIPs), "[]")
		_, owned := r.Service(service.Name)
		for _, slice := range owned {
			for _, endpoint := range slice.Endpoints {
				line += ">" + endpoint.Addr.String()
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, " ")
}

func (r *running) peersText() string {
	peers := r.Peers()
	if !peers.Known {
		return "peers unknown"
	}
	var addrs []netip.Addr
	for addr := range peers.Addrs {
		addrs = append(addrs, addr)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return fmt.Sprint("peers ", addrs)
}

func serviceYAML(name, clusterIP string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Service\nmetadata: {name: %s}\nspec:\n  clusterIP: %s\n", name, clusterIP)
}

func sliceYAML(service, addr string) string {
	return fmt.Sprintf("apiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\n"+
		"metadata: {name: %s-1, labels: {kubernetes.io/service-name: %[1]s}}\nendpoints: [{addresses: [%s]}]\n", service, addr)
}

func nodeYAML(name, addr string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Node\nmetadata: {name: %s}\nstatus: {addresses: [{type: InternalIP, address: %s}]}\n", name, addr)
}
