package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// proxyKinds lists the pods that may run the proxy, the preferred kind first. The second kind is kubeadm's kube-proxy
// pod, which runs the proxy once deploy/kubeadm-patch.yaml has been applied.
var proxyKinds = []struct{ label, container string }{
	{"app.kubernetes.io/name=ipvs-proxy", "ipvs-proxy"},
	{"k8s-app=kube-proxy", "kube-proxy"},
}

// proxyPod is the pod to ask about one node.
type proxyPod struct {
	node string
	// name is empty if the node has no proxy pod.
	namespace, name, container string
	// notRunning says why the container cannot be asked. It is empty if the container runs.
	notRunning string
	// rank orders the pods of one node. The pod with the lowest rank is asked.
	rank int
}

// fleet is the proxies of a cluster, and the means to ask them.
type fleet struct {
	*plugin
	api *apiClient
	// pods has one entry for each node, and is sorted by node.
	pods []proxyPod
	// slots holds one value for each request that has started lately. See takeSlot.
	slots chan struct{}
}

var errNoProxies = errors.New("found no proxy pod")

// findProxies finds the proxy pod of every node, or only of onlyNode if that is not empty. A node without a proxy pod is
// included if the user may list nodes.
func (p *plugin) findProxies(ctx context.Context, api *apiClient, onlyNode string) (*fleet, error) {
	namespace := p.proxyNamespace
	byNode, err := listProxyPods(ctx, api, namespace)
	if lacksRight(err) && namespace == "" {
		namespace = metav1.NamespaceSystem
		byNode, err = listProxyPods(ctx, api, namespace)
	}
	if err != nil {
		return nil, err
	}
	if len(byNode) == 0 {
		where := "any namespace"
		if namespace != "" {
			where = "the namespace " + namespace + " (--proxy-namespace selects another)"
		}
		return nil, fmt.Errorf("%w with the label %s or %s in %s", errNoProxies, proxyKinds[0].label, proxyKinds[1].label, where)
	}

	nodes, err := listNames(ctx, api, nodeResource, selection{labels: corev1.LabelOSStable + "!=windows"})
	if err != nil && !lacksRight(err) {
		return nil, err
	}
	for _, node := range nodes {
		if _, found := byNode[node]; !found {
			byNode[node] = proxyPod{node: node}
		}
	}
	if onlyNode != "" {
		pod, found := byNode[onlyNode]
		if !found {
			return nil, fmt.Errorf("found no node %q; \"kubectl ipvs status\" lists the nodes", onlyNode)
		}
		byNode = map[string]proxyPod{onlyNode: pod}
	}
	pods := slices.SortedFunc(maps.Values(byNode), func(a, b proxyPod) int { return cmp.Compare(a.node, b.node) })
	return &fleet{plugin: p, api: api, pods: pods, slots: make(chan struct{}, maxStarting)}, nil
}

// connect finds the proxies of all nodes.
func (p *plugin) connect(ctx context.Context) (*fleet, error) {
	api, err := p.newAPIClient()
	if err != nil {
		return nil, err
	}
	f, err := p.findProxies(ctx, api, "")
	return f, withAdvice(err)
}

// listProxyPods returns the best proxy pod of each node that has one.
func listProxyPods(ctx context.Context, api *apiClient, namespace string) (map[string]proxyPod, error) {
	byNode := map[string]proxyPod{}
	for kind, proxyKind := range proxyKinds {
		err := listObjects(ctx, api, podResource, selection{namespace: namespace, labels: proxyKind.label}, func(pod *corev1.Pod) {
			// Anyone can put the label on a pod. A pod outside the host's network is not a proxy.
			if !pod.Spec.HostNetwork || pod.Spec.NodeName == "" || len(pod.Spec.Containers) == 0 {
				return
			}
			candidate := newProxyPod(pod, kind)
			if best, found := byNode[candidate.node]; !found || candidate.rank < best.rank {
				byNode[candidate.node] = candidate
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return byNode, nil
}

// newProxyPod describes a pod of proxyKinds[kind]. A pod that runs is preferred to one that does not, then a pod of an
// earlier kind, and then a pod that is not being deleted.
func newProxyPod(pod *corev1.Pod, kind int) proxyPod {
	proxy := proxyPod{node: pod.Spec.NodeName, namespace: pod.Namespace, name: pod.Name, container: proxyKinds[kind].container}
	if !slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == proxy.container }) {
		proxy.container = pod.Spec.Containers[0].Name
	}
	if pod.Status.Phase != corev1.PodRunning {
		proxy.notRunning = string(cmp.Or(pod.Status.Phase, corev1.PodPending))
	}
	for _, status := range pod.Status.ContainerStatuses {
		switch {
		case status.Name != proxy.container:
		case status.State.Waiting != nil:
			proxy.notRunning = cmp.Or(status.State.Waiting.Reason, "Waiting")
		case status.State.Terminated != nil:
			proxy.notRunning = cmp.Or(status.State.Terminated.Reason, "Terminated")
		}
	}
	proxy.rank = 2 * kind
	if pod.DeletionTimestamp != nil {
		proxy.rank++
	}
	if proxy.notRunning != "" {
		proxy.rank += 2 * len(proxyKinds)
	}
	return proxy
}
