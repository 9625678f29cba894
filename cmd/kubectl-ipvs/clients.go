package main

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// clientName says who has a client's address. At most one field is set.
type clientName struct {
	// ClientPod is NAMESPACE/NAME.
	ClientPod string `json:"clientPod,omitempty"`
	// ClientNode is set for the address of a node, which its pods in the host's network share.
	ClientNode string `json:"clientNode,omitempty"`
}

func (n clientName) describe() string {
	if n.ClientNode != "" {
		return "node " + n.ClientNode
	}
	return orDash(n.ClientPod)
}

// podAddresses holds the few fields of a Pod that name a client. Decoding whole Pods would take several times as long.
type podAddresses struct {
	Metadata struct{ Namespace, Name string }
	Spec     struct {
		NodeName    string
		HostNetwork bool
	}
	Status struct{ PodIPs []corev1.PodIP }
}

// listClients returns the names of the addresses of the pods that have not ended. It lists all namespaces, or only the user's
// own if that is forbidden. Names are a help and not the answer, so after an error it warns and returns the names that it has.
func (f *fleet) listClients(ctx context.Context) map[netip.Addr]clientName {
	names := map[netip.Addr]clientName{}
	visit := func(pod *podAddresses) {
		name := clientName{ClientPod: pod.Metadata.Namespace + "/" + pod.Metadata.Name}
		if pod.Spec.HostNetwork {
			name = clientName{ClientNode: pod.Spec.NodeName}
		}
		for _, ip := range pod.Status.PodIPs {
			if addr, err := netip.ParseAddr(ip.IP); err == nil {
				names[addr] = name
			}
		}
	}
	live := selection{fields: "status.phase!=Succeeded,status.phase!=Failed"}
	err := listObjects(ctx, f.api, podResource, live, visit)
	if lacksRight(err) {
		live.namespace, _, _ = f.namespace()
		_ = listObjects(ctx, f.api, podResource, live, visit) // the warning covers this error too
	}
	if err != nil && ctx.Err() == nil {
		printLine(f.stderr, "Some clients may lack the name of their pod: %v", err)
	}
	return names
}
