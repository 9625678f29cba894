package metrics

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Observer is how the proxier reports what it has done. Each method takes values that describe work that has already
// happened, and returns nothing, so an Observer never influences what is programmed. Metrics implements it.
//
// The methods are called from several goroutines, including the sync loop. They must be safe for concurrent use, and
// must not block.
type Observer interface {
	// Synced is called after each sync.
	Synced(Sync)
	// Repaired is called with the number of kernel objects that another program had changed.
	Repaired(part Part, objects int)
	// Failed is called for a failure outside a sync: a failed read, or a failed repair of a kernel setting. The features
	// also call it for errors of their own, even during a sync.
	Failed(part Part)
	// Swept is called after each scan of the conntrack table for stale flows.
	Swept(took time.Duration, deletedIPv4, deletedIPv6 int)
	// Detected is called for each report of the outlier detector. probes is the number of probes begun since the last
	// report. suspended is set while the detector withholds some ejections because this node may be at fault. An ejection
	// stops new connections to an endpoint that does not answer.
	Detected(probes int, suspended bool)
	// Assigned is called when a virtual server passes to a Service port. The zero port means that no Service has the
	// virtual server any more.
	Assigned(key ipvs.Key, port ServicePort)
	// Exported is called with each new plan for a virtual server whose Service asks for endpoint metrics. The zero
	// claim stops those metrics for the virtual server.
	Exported(key ipvs.Key, claim plan.Claim)
	// Rejected is called with a number of packets that were refused or dropped. The zero name stands for all the packets
	// that are counted under no Service's name.
	Rejected(service cluster.Name, reason RejectionReason, packets uint64)
	// ForgetRejected removes a Service's counts of rejected packets.
	ForgetRejected(service cluster.Name)
}

// ServicePort identifies one port of one Service.
type ServicePort struct {
	Service  cluster.Name
	Port     uint16
	Protocol ipvs.Protocol
}

// PortOf returns the Service port of a claim, which pairs a Service with one virtual server that it wants. For the zero
// claim it returns the zero ServicePort.
func PortOf(claim plan.Claim) ServicePort {
	if claim.Frontend == nil {
		return ServicePort{}
	}
	return ServicePort{Service: claim.Service.Name, Port: claim.Frontend.Port.Port, Protocol: claim.Frontend.Port.Protocol}
}

// Part is a piece of kernel state.
type Part uint8

// The parts. Parts is their number.
const (
	Rules Part = iota
	Sets
	Addresses
	IPVS
	Settings
	Parts
)

func (p Part) String() string {
	return [...]string{"nftables", "ipset", "addresses", "ipvs", "settings"}[p]
}

// Sync describes one sync, and the state that it left. A sync serves both IP families.
type Sync struct {
	Took time.Duration
	// First is set for the sync at start. Its changes are the cluster's initial list, so their delay is not measured.
	First bool
	// Changes is what the sync took from the store. It is empty for a retry or a repair.
	Changes cluster.Changes
	// Writes and Failures are counts for each Part. Writes includes the writes that failed. Failures includes failed reads.
	Writes, Failures [Parts]int

	// Ejections has an element for each Service that this sync deleted, and for each that it planned again while the
	// Service had or got ejected endpoints.
	Ejections []EjectionChange

	VirtualServers, DrainingRealServers int
	IPv4, IPv6                          plan.NoLocalEndpoints
}

// EjectionChange describes a Service's ejected endpoints after a sync.
type EjectionChange struct {
	Service cluster.Name
	Deleted bool
	// Ejected is the number of the Service's endpoints that are ejected now.
	Ejected int
	// New has one element for each endpoint that this sync ejected: the evidence against that endpoint.
	New []plan.Evidence
}

// Problem is something wrong with a Service that its owner should be told about. If Service is zero, the problem is
// about this node.
type Problem struct {
	Service cluster.Name
	UID     string
	Reason  Reason
	Message string
}

// Reason is the reason of a Kubernetes Event.
type Reason string

// The reasons of Events on a Service that are the same on every node.
const (
	InvalidValue    Reason = "InvalidValue"
	AddressConflict Reason = "AddressConflict"
	TooLarge        Reason = "ServiceTooLarge"
	FamilyUnguarded Reason = "SourceRangesMissFamily"
)

// The reasons of Events on a Service that concern one node.
const (
	PortInUse       Reason = "FailedToStartServiceHealthcheck" // kube-proxy's name
	PortReserved    Reason = "PortReserved"
	WriteFailed     Reason = "FailedToProgramService"
	EndpointEjected Reason = "EndpointEjected"
)

// The reasons of Events on the Node.
const (
	NodeWriteFailed      Reason = "FailedToProgramNode"
	ConfigRefused        Reason = "ProxyConfigurationRefused"
	EndpointsUnreachable Reason = "EndpointsUnreachable"
	NoDirectForwarding   Reason = "DirectForwardingUnavailable"
	NoOutlierDetection   Reason = "OutlierDetectionUnavailable"
	CalicoNotReady       Reason = "CalicoNotReady"
)
