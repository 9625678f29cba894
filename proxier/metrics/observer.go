package metrics

import (
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// Observer is called from several goroutines, the sync loop among them, and must not block.
type Observer interface {
	// Synced follows each sync.
	Synced(Sync)
	// Repaired counts objects that someone else changed.
	Repaired(part Part, objects int)
	// Failed counts a failure outside a sync: of a read, or of a setting's repair.
	Failed(part Part)
	// Swept follows each scan for stale flows.
	Swept(took time.Duration, deletedIPv4, deletedIPv6 int)
	// Detected follows the outlier detector's findings: how many probes it has begun, and whether it holds ejections back.
	Detected(probes int, suspended bool)
	// Assigned tells whose a virtual server now is; the zero port is nobody's.
	Assigned(key ipvs.Key, port ServicePort)
	// Exported follows each new plan of a virtual server whose Service asks for metrics of endpoints. The zero claim ends that.
	Exported(key ipvs.Key, claim plan.Claim)
}

// ServicePort identifies one port of one Service.
type ServicePort struct {
	Service  cluster.Name
	Port     uint16
	Protocol ipvs.Protocol
}

// PortOf returns the port that a claim is for, or the zero one for the zero claim.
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
	// First is set for the sync at start, whose changes are all old news.
	First bool
	// Changes is what it took from the store; empty for a retry or a repair.
	Changes cluster.Changes
	// Writes includes those that failed. Failures includes failed reads.
	Writes, Failures [Parts]int

	// Ejections has the evidence against each endpoint that it ejected.
	Ejections []plan.Evidence

	VirtualServers, DrainingRealServers, EjectedEndpoints int
	IPv4, IPv6                                            plan.NoLocalEndpoints
}

// Problem is something wrong with a Service, which its owner should hear of.
// With the zero Service it is about this node.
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
