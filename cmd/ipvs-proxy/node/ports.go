package node

import (
	"cmp"
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
)

// reservedPortsSet holds the ports that the proxy has added to ip_local_reserved_ports, so that a later process
// can tell them from the operator's ports. No rule refers to the set, and the set exists only while it has a port.
var reservedPortsSet = ipset.Set{Name: "IPVS-PROXY-RESERVED-PORTS", Type: ipset.BitmapPort}

// portRecord keeps a host.PortRecord in reservedPortsSet.
type portRecord struct{ sets *ipset.Client }

func (r portRecord) Read() (host.Ports, error) {
	entries, err := r.sets.Entries(reservedPortsSet)
	if unlessAbsent(err) != nil {
		return host.Ports{}, fmt.Errorf("read which ports the proxy has reserved: %w", err)
	}
	ports := make([]int, len(entries))
	for i, entry := range entries {
		ports[i] = int(entry.Port)
	}
	return cpuset.New(ports...), nil
}

func (r portRecord) Replace(ports host.Ports) error {
	if ports.IsEmpty() {
		return r.sets.Destroy(reservedPortsSet.Name)
	}
	if err := r.sets.Ensure(reservedPortsSet); err != nil {
		return err
	}
	have, err := r.Read()
	if err != nil {
		return err
	}
	var ops []ipset.Op
	for _, port := range ports.Difference(have).List() {
		ops = append(ops, ipset.Op{Set: reservedPortsSet, Entry: ipset.Entry{Port: uint16(port)}})
	}
	for _, port := range have.Difference(ports).List() {
		ops = append(ops, ipset.Op{Set: reservedPortsSet, Entry: ipset.Entry{Port: uint16(port)}, Delete: true})
	}
	return cmp.Or(r.sets.Apply(ops)...)
}
