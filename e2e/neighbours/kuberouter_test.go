//go:build neighbours

package neighbours

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const flannelNetwork = `{"Network": "10.244.0.0/16", "EnableIPv6": true, "IPv6Network": "fd00:244::/32", "Backend": {"Type": "vxlan"}}`

// This is how k3s networks a cluster: pods on a bridge, VXLAN between the nodes, and kube-router as the policy engine.
func TestKubeRouterWithFlannel(t *testing.T) {
	c := begin(t)
	c.cniMasquerades = true
	c.enforcePolicies(rig.Addrs{V4: netip.MustParseAddr("10.244.1.0"), V6: netip.MustParseAddr("fd00:244:1::")})
	c.routeLoadBalancers()
	c.Run(c.Outside, "modprobe br_netfilter")

	dir := t.TempDir()
	network := c.WriteFile(dir, "net-conf.json", flannelNetwork)
	var flannels, routers []daemon
	for _, node := range c.nodes {
		// flannel crashes on a Node without annotations. A kubelet always writes this one.
		annotated := node.Object()
		annotated.Annotations = map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
		c.ApplyObjects(annotated)
		c.bridgePods(node)
		flannels = append(flannels, c.launch(node, launch{
			program: flannelProgram,
			env:     []string{"NODE_NAME=" + node.Name},
			args: []string{
				"--kube-subnet-mgr", "--ip-masq", "--iface=eth0",
				"--kubeconfig-file=" + rig.AdminKubeconfig(),
				"--net-config-path=" + network,
				fmt.Sprintf("--subnet-file=%s/%s.env", dir, node),
				"--iptables-resync=600", // every 5 s, its checks would fill an emulated CPU
			},
		}))
	}
	c.waitForLog("Received Subnet Event", 1, flannels...)
	for _, node := range c.nodes {
		routers = append(routers, c.launch(node, launch{
			program: kubeRouterProgram,
			args: []string{
				"--run-firewall", "--run-router=false", "--run-service-proxy=false", "--enable-ipv6", "-v=1",
				"--disable-source-dest-check=false", // it would call a cloud's API
				"--kubeconfig=" + rig.AdminKubeconfig(),
				"--hostname-override=" + node.Name,
				"--service-cluster-ip-range=" + controlplane.ServiceCIDRs,
				// Without these, it applies egress policy to the load-balancer IP, under any IPVS proxy.
				"--loadbalancer-ip-range=" + loadBalancerCIDR4, "--loadbalancer-ip-range=" + loadBalancerCIDR6,
			},
		}))
	}
	c.waitForLog("sync iptables took", 1, routers...)

	// The proxies start last, so kube-router has not yet moved its jumps back ahead of any rule of theirs.
	c.startProxies()
	c.runMatrix()
}

// bridgePods moves a node's pods to a bridge, as flannel's CNI plug-in has them, and leaves the routes to the other node's pods to flannel.
func (c *cluster) bridgePods(node *rig.Node) {
	onNode := "link add cni0 up type bridge\n"
	inPod := "neighbour flush dev eth0\n"
	for _, cidr := range node.Object().Spec.PodCIDRs {
		prefix := netip.MustParsePrefix(cidr)
		onNode += fmt.Sprintf("address add %s dev cni0 nodad\n", netip.PrefixFrom(prefix.Addr().Next(), prefix.Bits()))
		inPod += fmt.Sprintf("route add %s dev eth0\n", prefix)
	}
	for _, pod := range c.pods {
		if pod.Node() == node {
			onNode += fmt.Sprintf("link set %[1]s down\naddress flush dev %[1]s\nlink set %[1]s master cni0 up\n", "veth-"+pod.Name)
			c.Run(pod, "ip -batch - <<END\n%sEND", inPod)
		}
	}
	for _, other := range c.nodes {
		if other != node {
			cidrs := other.Object().Spec.PodCIDRs
			onNode += fmt.Sprintf("route delete %s\nroute delete %s\n", cidrs[0], cidrs[1])
		}
	}
	c.Run(node.Host, "ip -batch - <<END\n%sEND", onNode)
}
