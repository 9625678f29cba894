package output

// Status is what ipvsctl-dump --status prints: the state of the proxy that runs on one node.
type Status struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// Ready is set once the proxy has programmed the cluster's Services. Healthy is set while its syncs keep up.
	Ready   bool      `json:"ready"`
	Healthy bool      `json:"healthy"`
	View    Freshness `json:"view"`
	// ViewMissing says why the proxy could not look at its Services, as before its first sync. The fields below are then
	// empty.
	ViewMissing string `json:"viewMissing,omitempty"`

	// Services counts the Services that have a frontend on this node, and Endpoints counts the entries of their slices.
	Services       int `json:"services"`
	VirtualServers int `json:"virtualServers"`
	Endpoints      int `json:"endpoints"`

	// Ejections and FailedWrites are sorted by namespace and name. FailedWrites has only the writes that are still pending.
	Ejections    []ServiceEjections   `json:"ejections"`
	FailedWrites []ServiceFailedWrite `json:"failedWrites"`
}

// ServiceEjections counts the endpoints of one Service that outlier detection has ejected.
type ServiceEjections struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Endpoints int    `json:"endpoints"`
}

// ServiceFailedWrite is a failed write, with its Service.
type ServiceFailedWrite struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	FailedWrite
}
