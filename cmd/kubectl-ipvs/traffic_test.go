package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

var webFrontend = netip.MustParseAddrPort("10.96.0.10:80")

func rejection(client, reason string, packets uint64) output.Rejection {
	return output.Rejection{
		Client: netip.MustParseAddr(client), Protocol: "TCP", Frontend: webFrontend, Namespace: "shop", Name: "web",
		Reason: reason, Packets: packets, Last: time.Now(),
	}
}

func TestRejectedSumsOverNodesAndNamesClients(t *testing.T) {
	s := newStandIn(t, 2)
	s.addPod("billing", "worker", "node000", "10.1.0.9", "worker")
	s.dump = func(_ context.Context, node string, args []string) execResult {
		if !slices.Equal(args, []string{"shop/web", "--rejected"}) {
			return noMatch
		}
		return jsonResult(output.Rejections{Full: node == "node001", Rejections: []output.Rejection{rejection("10.1.0.9", "no_endpoint", 3)}})
	}
	s.run(t, "rejected web").has(0, "shop/web TCP 10.96.0.10:80 no_endpoint 10.1.0.9 billing/worker 6 node000, node001", "list is full")
	s.forbids = func(_, namespace string) bool { return namespace == "" }
	s.run(t, "rejected web").has(0, "10.1.0.9 - 6", "Some clients may lack the name of their pod: you lack the right to list pods")
}

func TestAFloodOfClientsIsSummedAndHidesNoOtherService(t *testing.T) {
	var flood []output.Rejection
	for i := range 1000 {
		flood = append(flood, rejection(netip.AddrFrom4([4]byte{10, 2, byte(i >> 8), byte(i)}).String(), "source_range", 1))
	}
	other := rejection("10.1.0.9", "source_range", 1)
	other.Name = "db"
	var sums rejectionSums
	sums.add("node000", append(flood, other))
	var packets uint64
	rows := sums.sorted()
	for _, sum := range rows {
		packets += sum.Packets
	}
	if len(rows) != maxClientsPerReason+2 || packets != 1001 || sums.byKey[keyOfRejection(other)] == nil {
		t.Errorf("got %d rows with %d packets", len(rows), packets)
	}
}

func TestWatchPrintsOnlyNewPacketsBesideASilentNode(t *testing.T) {
	s := newStandIn(t, 2)
	var printedOnce atomic.Bool
	s.dump = func(ctx context.Context, node string, _ []string) execResult {
		if node == "node001" {
			<-ctx.Done()
			return execResult{}
		}
		grown := rejection("10.1.0.9", "no_endpoint", 3)
		if printedOnce.Load() {
			grown.Packets = 10
		}
		return jsonResult(output.Rejections{Rejections: []output.Rejection{grown}})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	reader, writer := io.Pipe()
	go func() {
		run(ctx, []string{"kubectl-ipvs", "--kubeconfig", s.kubeconfig, "--node-timeout=1h", "rejected", "-w", "-o", "json"}, nil, writer, io.Discard)
		writer.Close()
	}()
	defer reader.Close()
	decoder := json.NewDecoder(bufio.NewReader(reader))
	for _, want := range []uint64{3, 7} {
		var sum rejectionSum
		if err := decoder.Decode(&sum); err != nil || sum.Packets != want {
			t.Fatalf("got %d packets and the error %v, want %d packets", sum.Packets, err, want)
		}
		printedOnce.Store(true)
	}
}

// webTable returns a table in which endpoint i has the count connections[i] and the asked share asked[i].
func webTable(connections []uint64, asked []float64) output.Table {
	v := output.VirtualServer{Protocol: "TCP", Address: webFrontend.Addr(), Port: 80, Service: &output.Service{Namespace: "shop", Name: "web"}}
	for i := range connections {
		r := output.RealServer{Address: netip.AddrFrom4([4]byte{10, 1, byte(i), 1}), Port: 8080, AskedShare: &asked[i]}
		r.Counters.Connections = connections[i]
		v.RealServers = append(v.RealServers, r)
	}
	return output.Table{View: currentView, VirtualServers: []output.VirtualServer{v, {Kind: "foreign"}}}
}

// Only one node counts here, so the shares do not depend on how long each node has taken.
func TestTopCountsBetweenTwoReadings(t *testing.T) {
	s := newStandIn(t, 2)
	var asked sync.Map
	s.dump = func(_ context.Context, node string, _ []string) execResult {
		_, again := asked.LoadOrStore(node, true)
		switch {
		case node == "node001":
			return jsonResult(output.Table{VirtualServers: []output.VirtualServer{}})
		case !again:
			return jsonResult(webTable([]uint64{1000, 1000}, []float64{0.6, 0.4}))
		}
		return jsonResult(webTable([]uint64{1070, 30}, []float64{0.6, 0.4})) // the second real server has been created anew
	}
	s.run(t, "top").has(exitFindings, "70 70.0% 60.0%", "30 30.0% 40.0%", "100 new connections between two readings", "(node001): the proxy is from an older release")
}

func TestTopShowsAStarvedPoolBesideItsSibling(t *testing.T) {
	s := newStandIn(t, 1)
	var readings atomic.Uint64
	s.dump = func(context.Context, string, []string) execResult {
		table := webTable([]uint64{0}, []float64{1})
		table.VirtualServers[0].Pools = []uint32{1, 2}
		for i, pod := range []string{"canary", "stable"} {
			pool := webTable([]uint64{uint64(i) * 100 * readings.Load()}, []float64{0.1 + 0.8*float64(i)}).VirtualServers[0]
			pool.Fwmark = uint32(i + 1)
			pool.Pool = &output.Pool{Serves: []string{"TCP 10.96.0.10:80"}}
			pool.RealServers[0].Pod = pod
			pool.RealServers[0].Node = "node000"
			table.VirtualServers = append(table.VirtualServers, pool)
		}
		readings.Add(1)
		return jsonResult(table)
	}
	s.run(t, "top").has(0, "canary node000 0.0 0 0.0% 10.0%", " 100 100.0% 90.0%")
}

func TestRejectedNamesPortRanges(t *testing.T) {
	s := newStandIn(t, 1)
	s.dump = func(context.Context, string, []string) execResult {
		ranged := rejection("10.1.0.9", "no_endpoint", 3)
		ranged.PortRanges = []string{"tcp/80-90"}
		return jsonResult(output.Rejections{Rejections: []output.Rejection{ranged}})
	}
	s.run(t, "rejected web").has(0, "shop/web 10.96.0.10 tcp/80-90 no_endpoint")
}

func TestTopWeighsEachNodesAskedShareByItsTraffic(t *testing.T) {
	totals := trafficTotals{}
	for elapsed, table := range map[time.Duration]output.Table{
		2100 * time.Millisecond: webTable([]uint64{50, 30}, []float64{0.5, 0.5}),
		3900 * time.Millisecond: webTable([]uint64{40, 0}, []float64{1, 0}),
	} {
		traffic := &nodeTraffic{elapsed: elapsed}
		traffic.add(nil, false, &table.VirtualServers[0])
		totals.add(traffic)
	}
	var out strings.Builder
	(&topReport{Services: totals.byPort()}).print(&out)
	printed{TB: t, stdout: out.String()}.has(0, "shop/web 50.0 120", "35.0 90 70.0% 60.0%", "15.0 30 30.0% 40.0%")
}

func TestConnectionsListsTheEstablishedOnesFirstAndCountsAll(t *testing.T) {
	s := newStandIn(t, 2)
	s.addPod("billing", "worker", "node000", "10.1.0.9", "worker")
	s.dump = func(_ context.Context, node string, args []string) execResult {
		if !slices.Equal(args, []string{"--pod=shop/web-0", "--connections"}) {
			return noMatch
		}
		var all []output.Connection
		for port := range uint16(10) {
			c := output.Connection{Client: netip.AddrPortFrom(netip.MustParseAddr("10.1.0.9"), 1000+port), State: "TIME_WAIT", VirtualServer: webFrontend}
			if node == "node001" && port == 7 {
				c.State = "ESTABLISHED"
			}
			all = append(all, c)
		}
		return jsonResult(all...)
	}
	s.run(t, "connections --pod web-0 --limit 1").has(0, "10.1.0.9:1007 billing/worker node001", "20 connections to the pod shop/web-0", "Only the first 1").lacks("TIME_WAIT")
}

// A reading without names has no virtual server of a Service. It must count neither as no traffic, nor as counters of 0.
func TestTopNamesANodeThatCannotNameItsVirtualServers(t *testing.T) {
	s := newStandIn(t, 2)
	var asked sync.Map
	s.dump = func(_ context.Context, node string, _ []string) execResult {
		table := webTable([]uint64{1000}, []float64{1})
		if _, again := asked.LoadOrStore(node, true); again == (node == "node001") {
			table.View.Source = output.SourceNone
			table.NamesMissing = "no route to host"
			table.VirtualServers[0].Service = nil
		}
		return jsonResult(table)
	}
	s.run(t, "top").has(exitFindings, "No answer from 2 nodes", "no route to host").lacks("1000")
}
