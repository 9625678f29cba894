package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"time"
	"unique"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

// This file measures the new connections on one node. It reads IPVS's counters twice. IPVS's own estimate would not do: it
// is a whole number for each real server on each node, so the traffic of a Service that is spread over 300 nodes rounds to 0.

// servicePort names one port of a Service.
type servicePort struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	PortName  string `json:"portName"`
}

// endpointKey names an endpoint of one port of a Service.
type endpointKey struct {
	port      servicePort
	addr      netip.AddrPort
	pod, node string
}

// nodeTraffic is the new connections that one node has balanced between two readings.
type nodeTraffic struct {
	view      output.Freshness
	elapsed   time.Duration
	endpoints []endpointTraffic
}

// endpointTraffic is the traffic of one real server.
type endpointTraffic struct {
	key         unique.Handle[endpointKey]
	connections uint64
	// askedShare is the fraction of ofConnections that the Service asks for. ofConnections counts the new connections
	// of the virtual server, or of all pools that divide a port's connections.
	askedShare    float64
	ofConnections uint64
}

// realServerKey names a real server on one node. The nodes share the memory of equal keys.
type realServerKey struct {
	protocol      string
	fwmark        uint32
	virtual, real netip.AddrPort
}

func keyOfRealServer(v *output.VirtualServer, r *output.RealServer) unique.Handle[realServerKey] {
	return unique.Make(realServerKey{v.Protocol, v.Fwmark, netip.AddrPortFrom(v.Address, v.Port), netip.AddrPortFrom(r.Address, r.Port)})
}

// measureTraffic reads a node's counters twice, interval apart. It leaves out the virtual servers without new connections,
// unless the scope is one Service.
func measureTraffic(ctx context.Context, f *fleet, pod proxyPod, s scope, interval time.Duration) (*nodeTraffic, error) {
	before := map[unique.Handle[realServerKey]]uint64{}
	first, err := ask(ctx, f, pod, tableQuery(s, func(v *output.VirtualServer) {
		for i := range v.RealServers {
			if r := &v.RealServers[i]; r.Counters.Connections > 0 {
				before[keyOfRealServer(v, r)] = r.Counters.Connections
			}
		}
	}))
	if err := cmp.Or(err, first.check()); err != nil {
		return nil, err
	}
	if !wait.Sleep(ctx, time.Until(first.started.Add(interval))) {
		return nil, ctx.Err()
	}

	traffic := &nodeTraffic{}
	pools := map[string][]*output.VirtualServer{} // by the first virtual server that they serve
	second, err := ask(ctx, f, pod, tableQuery(s, func(v *output.VirtualServer) {
		if v.Pool != nil && len(v.Pool.Serves) > 0 {
			pools[v.Pool.Serves[0]] = append(pools[v.Pool.Serves[0]], v)
		} else {
			traffic.add(before, s.Name != "" && len(v.Pools) == 0, v) // a virtual server with pools is idle by design
		}
	}))
	for _, siblings := range pools {
		traffic.add(before, s.Name != "", siblings...)
	}
	traffic.view = second.view
	traffic.elapsed = second.arrived.Sub(first.arrived)
	return traffic, cmp.Or(err, second.check())
}

// add adds the real servers of one virtual server, or of the pools that divide one port's connections.
func (t *nodeTraffic) add(before map[unique.Handle[realServerKey]]uint64, evenIfIdle bool, servers ...*output.VirtualServer) {
	var total uint64
	var endpoints []endpointTraffic
	for _, v := range servers {
		port := servicePort{v.Service.Namespace, v.Service.Name, v.Service.PortName}
		for i := range v.RealServers {
			r := &v.RealServers[i]
			e := endpointTraffic{key: unique.Make(endpointKey{port, netip.AddrPortFrom(r.Address, r.Port), r.Pod, r.Node}), connections: r.Counters.Connections}
			if last := before[keyOfRealServer(v, r)]; last <= e.connections { // otherwise the real server has been created anew
				e.connections -= last
			}
			if r.AskedShare != nil {
				e.askedShare = *r.AskedShare
			}
			total += e.connections
			endpoints = append(endpoints, e)
		}
	}
	if total == 0 && !evenIfIdle {
		return
	}
	for _, e := range endpoints {
		e.ofConnections = total
		t.endpoints = append(t.endpoints, e)
	}
}

// reading describes one answer to a tableQuery.
type reading struct {
	view output.Freshness
	// started is when the request was sent, and arrived is when the answer began.
	started, arrived time.Time
	namesMissing     string
}

// check returns an error if the table lacks the asked shares or the names of the Services.
func (r reading) check() error {
	switch r.view.Source {
	case "":
		return errOlderRelease
	case output.SourceNone:
		return &nodeError{reasonFailed, fmt.Sprintf("the node cannot tell which Service a virtual server is for: %.*s", maxStderrBytes, r.namesMissing)}
	default:
		return nil
	}
}

// tableQuery reads an output.Table, and calls visit for each virtual server of a Service. It holds one virtual server at a
// time, because the table of a large cluster has many megabytes.
func tableQuery(s scope, visit func(*output.VirtualServer)) query[reading] {
	return query[reading]{args: s.dumpArgs(), maxBytes: maxStreamBytes, decode: func(answer io.Reader) (r reading, err error) {
		r.started = time.Now()
		decoder := json.NewDecoder(answer)
		if err := expectToken(decoder, '{'); err != nil {
			return r, err
		}
		r.arrived = time.Now()
		for decoder.More() {
			field, err := decoder.Token()
			switch {
			case err != nil:
			case field == "view":
				err = decoder.Decode(&r.view)
			case field == "namesMissing":
				err = decoder.Decode(&r.namesMissing)
			case field == "virtualServers":
				err = decodeVirtualServers(decoder, visit)
			default:
				err = decoder.Decode(&json.RawMessage{})
			}
			if err != nil {
				return r, err
			}
		}
		return r, expectToken(decoder, '}')
	}}
}

func decodeVirtualServers(decoder *json.Decoder, visit func(*output.VirtualServer)) error {
	if err := expectToken(decoder, '['); err != nil {
		return err
	}
	for decoder.More() {
		var v output.VirtualServer
		if err := decoder.Decode(&v); err != nil {
			return err
		}
		if v.Service != nil {
			visit(&v)
		}
	}
	return expectToken(decoder, ']')
}

func expectToken(decoder *json.Decoder, want json.Delim) error {
	token, err := decoder.Token()
	if err == nil && token != want {
		return fmt.Errorf("found %v in place of %v", token, want)
	}
	return err
}
