//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// madeUpAddresses returns addresses in 10.<generation>.0.0/16, at which nothing answers. Generations start at 250.
func madeUpAddresses(generation byte, from, count int) []netip.Addr {
	var addrs []netip.Addr
	for i := from + 1; i <= from+count; i++ {
		addrs = append(addrs, netip.AddrFrom4([4]byte{10, generation, byte(i >> 8), byte(i)}))
	}
	return addrs
}

func sliceOf(svc *rig.Service, name string, addrs []netip.Addr) *discoveryv1.EndpointSlice {
	slice := svc.Slice(name, corev1.IPv4Protocol)
	for _, addr := range addrs {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{addr.String()}})
	}
	return slice
}

// writeList writes JSON, which is much quicker than YAML under emulation.
func writeList(t *testing.T, s *rig.Scenario, dir, name string, objects []rig.Object) {
	t.Helper()
	items, err := json.Marshal(objects)
	if err != nil {
		t.Fatal(err)
	}
	s.WriteFile(dir, name, fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": %s}`, items))
}

// realServerLines returns what "ipvsadm --save" prints for a Service's endpoints.
func realServerLines(svc *rig.Service, addrs []netip.Addr) []string {
	flags := map[corev1.Protocol]string{corev1.ProtocolTCP: "-t", corev1.ProtocolUDP: "-u", corev1.ProtocolSCTP: "--sctp-service"}
	var lines []string
	for _, port := range svc.Object().Spec.Ports {
		for _, addr := range addrs {
			lines = append(lines, fmt.Sprintf("-a %s %s:%d -r %s:%d -m -w 1", flags[port.Protocol], svc.ClusterIP().Addrs.V4, port.Port, addr, rig.BackendPort))
		}
	}
	return lines
}

// wantRealServers waits until these are all the made-up real servers that take new connections on Node2.
func wantRealServers(s *rig.Scenario, want []string) {
	s.Eventually(func() error {
		return sameLines(slices.DeleteFunc(strings.Split(s.Run(s.Node2.Host, "ipvsadm --save -n"), "\n"), func(line string) bool {
			return !strings.Contains(line, " -r 10.25") || strings.HasSuffix(line, " -w 0")
		}), want)
	})
}

func TestSizeFiveThousandEndpoints(t *testing.T) {
	rig.Slow(t)
	const endpoints, perSlice = 5000, 100
	s := rig.BeginBare(t)
	dir := t.TempDir()
	big := s.Service("big").With(func(svc *corev1.Service) { svc.Spec.Ports = svc.Spec.Ports[:1] })
	write := func(addrs []netip.Addr) {
		objects := []rig.Object{big.Object()}
		for chunk := range slices.Chunk(addrs, perSlice) {
			objects = append(objects, sliceOf(big, fmt.Sprint("big-", len(objects)), chunk))
		}
		writeList(t, s, dir, "big.json", objects)
	}
	addrs := madeUpAddresses(250, 0, endpoints)
	write(addrs)
	s.Start(s.Node2, rig.Manifests(dir))
	wantRealServers(s, realServerLines(big, addrs))

	addrs[endpoints/2] = madeUpAddresses(251, 0, 1)[0]
	write(addrs)
	s.Sync()
	wantRealServers(s, realServerLines(big, addrs))

	write([]netip.Addr{s.FarA.Addrs.V4})
	s.Sync()
	wantRealServers(s, nil)
	s.Reaches(s.FarClient, big.ClusterIP(), s.FarA)
}

func TestSizeThousandPorts(t *testing.T) {
	rig.Slow(t)
	const first, count = 2000, 1000
	s := rig.BeginBare(t)
	dir := t.TempDir()
	wide := s.Service("wide").WithEndpoints(rig.Ready(s.FarA))
	backendPorts := []int32{rig.BackendPort, rig.OtherBackendPort}
	for port := int32(first); port < first+count; port++ {
		wide.WithPort(fmt.Sprint("p", port), corev1.ProtocolTCP, port, backendPorts[port%2])
	}
	writeList(t, s, dir, "wide.json", wide.Objects())
	s.Start(s.Node2, rig.Manifests(dir))

	for port := uint16(first); port < first+count; port++ {
		want := netip.AddrPortFrom(s.FarA.Addrs.V4, uint16(backendPorts[port%2]))
		if got := s.Ask(s.FarClient, wide.ClusterIP().At(port)).Backend; got != want {
			t.Fatalf("port %d reaches %s, want %s", port, got, want)
		}
	}
	s.Refused(s.FarClient, wide.ClusterIP().At(first+count))
}

func TestSizeAServicePastTheLimitKeepsWhatItHad(t *testing.T) {
	s := rig.Begin(t)
	web := s.Service("web").WithEndpoints(rig.Ready(s.PodA))
	s.Apply(web)
	flow := s.Hold(s.Client, web.ClusterIP(), s.PodA)
	for port := int32(2000); port < 2300; port++ {
		web.WithPort(fmt.Sprint("p", port), corev1.ProtocolTCP, port, rig.BackendPort)
	}

	s.ApplyObjects(web.With(func(svc *corev1.Service) {
		for _, addr := range madeUpAddresses(250, 0, 300) {
			svc.Spec.ExternalIPs = append(svc.Spec.ExternalIPs, addr.String())
		}
	}).Object())

	s.Logs(s.Node1, `needs more than 50000 virtual servers`)
	s.Kill(s.Node1)
	s.Start(s.Node1)
	s.StaysOn(s.PodA, flow)
	s.Reaches(s.Client, web.ClusterIP(), s.PodA)
	s.Refused(s.Client, web.ClusterIP().At(2000))
	wantExit(t, dump(s, s.Node1, "default/web", "--explain"), 0, `is refused on node node1`)
}
