package source

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// decodeSlices returns a function that decodes a protobuf list of these slices, as the watcher of slices does.
func decodeSlices(t *testing.T, items []discoveryv1.EndpointSlice) func() []runtime.RawExtension {
	t.Helper()
	raw, rawErr := (&discoveryv1.EndpointSliceList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: items}).Marshal()
	envelope, err := (&runtime.Unknown{Raw: raw}).Marshal()
	must(t, errors.Join(rawErr, err))
	answer := append([]byte(protobufMagic), envelope...)
	watcher := (&apiRun{API: &API{}}).sliceWatcher()
	return func() []runtime.RawExtension {
		list, err := watcher.decodeList(bytes.NewReader(answer))
		must(t, err)
		return list.(*metav1.List).Items
	}
}

func listedSlice(name string, endpoints int) discoveryv1.EndpointSlice {
	slice := discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: "default", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	for i := range endpoints {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.1.0.", i+1)}})
	}
	return slice
}

func TestAListedSliceInheritsNothingFromTheOneBefore(t *testing.T) {
	full := listedSlice("full", 3)
	full.Annotations = map[string]string{corev1.EndpointsLastChangeTriggerTime: "2026-01-01T00:00:00Z"}
	full.Ports = []discoveryv1.EndpointPort{{Name: new("dns"), Port: new(int32(53)), Protocol: new(corev1.ProtocolUDP)}}
	full.Endpoints[0].NodeName = new("n1")
	full.Endpoints[0].Conditions.Ready = new(false)
	items := []discoveryv1.EndpointSlice{full, listedSlice("plain", 1), listedSlice("empty", 0)}

	got := decodeSlices(t, items)()
	check(t, len(items), len(got))
	for i := range items {
		check(t, new(converter).slice(&items[i]), got[i].Object.(*compact[cluster.Slice]).value)
	}
}

func TestAListOfSlicesGrowsOneArrayOfEndpoints(t *testing.T) {
	const count, endpoints = 100, 33
	allocations := func(endpoints int) float64 {
		var items []discoveryv1.EndpointSlice
		for i := range count {
			items = append(items, listedSlice(fmt.Sprint("s", i), endpoints))
		}
		decode := decodeSlices(t, items)
		return testing.AllocsPerRun(3, func() { decode() }) / count
	}
	// An endpoint needs its address and the list that holds the address.
	more := allocations(endpoints) - allocations(1)
	if want := float64(2*(endpoints-1) + 1); more > want {
		t.Errorf("%d more endpoints cost a slice %v more allocations, want at most %v", endpoints-1, more, want)
	}
}

func TestAListThatIsCutShortIsRefused(t *testing.T) {
	items := []discoveryv1.EndpointSlice{listedSlice("a", 1), listedSlice("b", 1)}
	raw, rawErr := (&discoveryv1.EndpointSliceList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}, Items: items}).Marshal()
	envelope, err := (&runtime.Unknown{Raw: raw}).Marshal()
	must(t, errors.Join(rawErr, err))
	answer := append([]byte(protobufMagic), envelope...)
	watcher := (&apiRun{API: &API{}}).sliceWatcher()

	for size := range bytes.Index(answer, raw) + len(raw) {
		if _, err := watcher.decodeList(bytes.NewReader(answer[:size])); err == nil {
			t.Errorf("the first %d of %d bytes count as a list", size, len(answer))
		}
	}
}
