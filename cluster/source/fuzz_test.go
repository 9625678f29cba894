package source

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/internal/yamlfile"
)

const balancedYAML = `kind: Service
metadata: {name: web}
spec:
  type: LoadBalancer
  clusterIPs: [10.0.0.1, "fd00::1"]
  externalIPs: [192.0.2.1]
  loadBalancerSourceRanges: [10.1.0.0/16, "fd01::/64"]
  ports: [{port: 80, nodePort: 30080}, {port: 53, protocol: UDP}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.2}]}}
`

// checkUsable asserts what the planner takes for granted of any converted object.
func checkUsable(t *testing.T, addrs []netip.Addr, prefixes []netip.Prefix, problems []string) {
	t.Helper()
	for _, addr := range addrs {
		if !addr.IsGlobalUnicast() || addr.Is4In6() || addr.Zone() != "" {
			t.Errorf("the address %s was let through", addr)
		}
	}
	for _, prefix := range prefixes {
		if !prefix.IsValid() || prefix != prefix.Masked() || prefix.Addr().Is4In6() {
			t.Errorf("the range %s was let through", prefix)
		}
	}
	if strings.ContainsFunc(strings.Join(problems, ""), unicode.IsControl) {
		t.Errorf("the problems %q are not plain text", problems)
	}
}

func checkService(t *testing.T, s *cluster.Service) {
	t.Helper()
	addrs := slices.Concat(s.ClusterIPs, s.ExternalIPs)
	for _, in := range s.Ingress {
		addrs = append(addrs, in.Addr)
	}
	checkUsable(t, addrs, s.SourceRanges, s.Problems)
	if s.Skip == 0 && len(s.ClusterIPs)+len(s.Problems) == 0 {
		t.Error("there is no ClusterIP, and no problem says why")
	}
	if slices.ContainsFunc(s.Ports, func(p cluster.ServicePort) bool { return p.Port == 0 || p.Protocol == 0 }) {
		t.Errorf("the ports %v were let through", s.Ports)
	}
}

func FuzzManifestsGiveUsableObjectsOrALine(f *testing.F) {
	testutil.Seed(f, balancedYAML, sliceYAML("web", "10.1.0.1"), nodeYAML("n1", "10.9.0.1")+"spec: {podCIDR: 10.1.0.0/24}\n",
		`{"kind": "ServiceList", "items": [{"metadata": {"name": "web"}, "spec": {"clusterIP": "10.0.0.1"}}]}`)
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := decodeManifest(data, new(converter))
		if err != nil {
			if fault, ok := errors.AsType[*yamlfile.Error](err); !ok || fault.Line < 1 {
				t.Errorf("%q names no line of %q", err, data)
			}
			return
		}
		for _, o := range m.objects {
			switch o.kind {
			case kindService:
				checkService(t, o.service)
			case kindSlice:
				var addrs []netip.Addr
				for _, endpoint := range o.slice.Endpoints {
					addrs = append(addrs, endpoint.Addr)
				}
				checkUsable(t, addrs, nil, o.slice.Problems)
			default:
				checkUsable(t, nil, o.node.PodCIDRs, o.node.Problems)
			}
		}
	})
}

func FuzzAddressesAreUsableAndGuardsFailClosed(f *testing.F) {
	testutil.Seed(f, "10.0.0.1", "010.0.0.1/8", " 10.1.0.0/16", "fd00::1", "fd00::1%eth0", "fd01::/64", "::ffff:10.0.0.1", "::ffff:10.0.0.0/104")
	f.Fuzz(func(t *testing.T, data []byte) {
		text := string(data)
		s := new(converter).service(&corev1.Service{Spec: corev1.ServiceSpec{
			Type: corev1.ServiceTypeLoadBalancer, ClusterIP: text, ExternalIPs: []string{text}, LoadBalancerSourceRanges: []string{text},
		}})
		checkService(t, s)
		if s.Skip == 0 && len(s.SourceRanges) == 0 {
			t.Errorf("the source range %q leaves the Service open", text)
		}
	})
}

func FuzzProtobufListsAgreeWithTheGeneratedDecoder(f *testing.F) {
	var service corev1.Service
	err := yaml.Unmarshal([]byte(balancedYAML), &service)
	raw, rawErr := (&corev1.ServiceList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: []corev1.Service{service, service}}).Marshal()
	if err := errors.Join(err, rawErr); err != nil {
		f.Fatal(err)
	}
	testutil.Seed(f, raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		envelope, err := (&runtime.Unknown{Raw: raw}).Marshal()
		must(t, err)
		services := watcher[*corev1.Service, cluster.Service]{newObject: func() *corev1.Service { return new(corev1.Service) }, convert: new(converter).service}
		got, err := services.decodeList(bytes.NewReader(append([]byte(protobufMagic), envelope...)))

		var want corev1.ServiceList
		wantErr := want.Unmarshal(raw)
		if err != nil {
			// The generated decoder is lax about unknown fields, so judge only what it would write itself.
			if again, _ := want.Marshal(); wantErr == nil && want.ResourceVersion != "" && bytes.Equal(again, raw) {
				t.Errorf("a good list was refused: %v", err)
			}
			return
		}
		if wantErr != nil {
			t.Fatalf("a list was taken that does not decode: %v", wantErr)
		}
		list := got.(*metav1.List)
		if list.ResourceVersion == "" || list.ResourceVersion != want.ResourceVersion || len(list.Items) != len(want.Items) {
			t.Fatalf("got %d items at version %q, want %d at %q", len(list.Items), list.ResourceVersion, len(want.Items), want.ResourceVersion)
		}
		for i, item := range list.Items {
			service := item.Object.(*compact[cluster.Service]).value
			check(t, new(converter).service(&want.Items[i]), service)
			checkService(t, service)
		}
	})
}
