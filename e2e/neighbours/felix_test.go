//go:build neighbours

package neighbours

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// A felixSetup is one of the ways in which clusters run Felix and kube-proxy together.
type felixSetup struct {
	mode    string // kube-proxy's
	backend string // Felix's IptablesBackend
	options []rig.Option
	// listRules is a command that prints Felix's rules for IPv4.
	listRules string
}

func TestFelixIPTables(t *testing.T) {
	c, _ := takeOverBesideFelix(t, felixSetup{mode: "iptables", backend: "nft", listRules: "iptables-nft-save"})
	c.runMatrix()
	c.runMatrixOfRanges()
}

func TestFelixLegacyIPTables(t *testing.T) {
	options := []rig.Option{rig.LegacyIPTables()}
	c, _ := takeOverBesideFelix(t, felixSetup{mode: "iptables", backend: "legacy", options: options, listRules: "iptables-legacy-save"})
	c.runMatrix()
	c.runMatrixOfRanges()
}

// Beside kube-proxy's nftables mode, Felix chooses its own nftables dataplane.
func TestFelixNFTables(t *testing.T) {
	setup := felixSetup{mode: "nftables", backend: "nft", listRules: "nft list table ip calico"}
	c, felix := takeOverBesideFelix(t, setup)

	// Felix looks for kube-proxy's table every 15 s, and at each start.
	c.probeDuring("a restart of Felix", func() {
		felix.Kill()
		c.waitForLog(felixInSync, 1, c.launchFelix(c.Node2, setup))
	})
	if rules := c.Run(c.Node2.Host, "%s", setup.listRules); !strings.Contains(rules, "cali-forward-check") {
		t.Errorf("Felix has left its nftables dataplane:\n%s", rules)
	}
	c.runMatrix()
	c.runMatrixOfRanges()
}

const felixInSync = "Completed first update to dataplane"

// takeOverBesideFelix starts the proxy on Node1 before Felix, as after a boot. On Node2 Felix runs
// beside kube-proxy, and the proxy takes over under traffic. It returns Node2's Felix.
func takeOverBesideFelix(t *testing.T, setup felixSetup) (*cluster, daemon) {
	c := begin(t)
	c.installCalico()
	c.enforcePolicies()
	c.routeLoadBalancers()
	t.Cleanup(func() {
		if t.Failed() && setup.backend == "legacy" {
			t.Logf("legacy tables of node2:\n%s", c.Run(c.Node2.Host, "iptables-legacy-save -c"))
		}
	})

	c.Launch(c.Node1, setup.options...)
	c.Launch(c.Node2, append(setup.options, rig.KubeProxy(setup.mode))...)
	c.WaitReady(c.Node1)
	c.WaitReady(c.Node2)
	felix := c.launchFelix(c.Node2, setup)
	c.waitForLog(felixInSync, 1, c.launchFelix(c.Node1, setup), felix)
	if rules := c.Run(c.Node2.Host, "%s", setup.listRules); !strings.Contains(rules, "cali-INPUT") || strings.Contains(rules, "cali-forward-check") {
		t.Fatalf("want Felix's rules, without IPVS support, in %q:\n%s", setup.listRules, rules)
	}

	held := c.HoldPaths(
		rig.From(c.FarClient, c.services[0].ClusterIP()).Reaches(c.PodA),
		rig.From(c.FarClient, c.services[3].ClusterIP()).Reaches(c.FarA))
	c.probeDuring("the take-over", func() {
		c.Launch(c.Node2, append(setup.options, rig.Mode(setup.mode))...)
		c.waitForLog(felixInSync, 2, felix)
		c.WaitReady(c.Node2)
		c.Logs(c.Node2, "In step with the cluster")
	})
	c.Keeps(held)
	return c, felix
}

// installCalico does what Calico's installer, node start-up and CNI plug-in would. The rig's routes
// between the nodes stand in for BGP.
func (c *cluster) installCalico() {
	const pool = `{apiVersion: crd.projectcalico.org/v1, kind: IPPool, metadata: {name: %s},
  spec: {cidr: %q, blockSize: %d, natOutgoing: true, ipipMode: Never, vxlanMode: Never, nodeSelector: all()}}`
	c.installCRDs(calicoCRDs)
	c.cniMasquerades = true

	// Calico's IPAM gives pods addresses outside their Node's podCIDRs.
	for i, node := range c.nodes {
		moved := node.Object()
		moved.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.10%d.0/24", i), fmt.Sprintf("fd00:244:10%d::/64", i)}
		moved.Spec.PodCIDR = moved.Spec.PodCIDRs[0]
		c.Delete(moved)
		c.ApplyObjects(moved)
	}

	// Felix knows a pod by the name of its device, and routes the pod's addresses there.
	const mac = "ee:ee:ee:ee:ee:ee"
	for _, pod := range c.pods {
		device := fmt.Sprintf("cali%x", sha1.Sum([]byte("default."+podName(pod))))[:15]
		c.Run(pod.Node().Host, "ip -batch - <<END\nlink set %[1]s down\naddress flush dev %[1]s\nlink set %[1]s name %[2]s address %[3]s\nlink set %[2]s up\nEND",
			"veth-"+pod.Name, device, mac)
		var neighbours string
		for _, cidr := range pod.Node().Object().Spec.PodCIDRs {
			gateway := netip.MustParsePrefix(cidr).Addr().Next()
			neighbours += fmt.Sprintf("neighbour replace %s lladdr %s dev eth0\n", gateway, mac)
		}
		c.Run(pod, "ip -batch - <<END\n%sEND", neighbours)
	}

	c.ApplyObjects(
		object(c.t, "{apiVersion: crd.projectcalico.org/v1, kind: ClusterInformation, metadata: {name: default}, spec: {datastoreReady: true}}"),
		object(c.t, "{apiVersion: crd.projectcalico.org/v1, kind: Tier, metadata: {name: default}, spec: {order: 1000000, defaultAction: Deny}}"),
		object(c.t, fmt.Sprintf(pool, "ipv4", "10.244.0.0/16", 26)),
		object(c.t, fmt.Sprintf(pool, "ipv6", "fd00:244::/32", 122)))
}

func (c *cluster) launchFelix(node *rig.Node, setup felixSetup) daemon {
	// In the mode Append, any rule of ours that is already in a built-in chain stays ahead of Felix's.
	insertMode := "Insert"
	if node == c.Node1 {
		insertMode = "Append"
	}
	return c.launch(node, launch{
		program: felixProgram,
		// With this status, Felix asks its supervisor to start it again.
		script: `until "$@"; do [ $? = 129 ] || exit 1; done`,
		env: []string{
			"DATASTORE_TYPE=kubernetes",
			"FELIX_DATASTORETYPE=kubernetes",
			"FELIX_FELIXHOSTNAME=" + node.Name,
			"FELIX_USAGEREPORTINGENABLED=false",
			"FELIX_IPTABLESBACKEND=" + setup.backend,
			"FELIX_CHAININSERTMODE=" + insertMode,
			"FELIX_DEFAULTENDPOINTTOHOSTACTION=ACCEPT",     // as in Calico's manifests
			"FELIX_IPTABLESPOSTWRITECHECKINTERVALSECS=300", // sooner, these checks would fill an emulated CPU
			"FELIX_XDPENABLED=false",
			"FELIX_DebugSkipCTLBCleanup=true", // a Felix that was built without cgo panics in this eBPF clean-up
			"FELIX_LOGFILEPATH=none",
			"FELIX_LOGSEVERITYSYS=none",
			"FELIX_ENDPOINTSTATUSPATHPREFIX=none",
		},
	})
}

// probeDuring goes round the cells that Node2 forwards in the same way under every proxy, while
// change runs and for one whole round after it. It opens five connections a second that must be
// answered, and five that must not.
func (c *cluster) probeDuring(what string, change func()) {
	c.t.Helper()
	answered, unanswered := c.cells(func(p path) bool {
		fromPod := c.roles[p.client] != "" && p.address == clusterIP && p.service.forwarding == policyCluster
		fromOutside := p.client.Node() == nil && p.address == loadBalancerIP
		return p.entry == c.Node2 && (fromPod || fromOutside)
	})
	var (
		mu       sync.Mutex // protects failures
		failures []error
		group    sync.WaitGroup
		turns    int
	)
	turn := func() {
		for _, one := range []cell{answered[turns%len(answered)], unanswered[turns%len(unanswered)]} {
			at := time.Now()
			group.Go(func() {
				if err := one.try(); err != nil {
					mu.Lock()
					defer mu.Unlock()
					failures = append(failures, fmt.Errorf("%s %w", at.Format("15:04:05.000"), err))
				}
			})
		}
		turns++
		time.Sleep(200 * time.Millisecond)
	}

	changing, changed := context.WithCancel(c.t.Context()) // the waits in change bound it
	group.Go(func() {
		for changing.Err() == nil {
			turn()
		}
		for range max(len(answered), len(unanswered)) {
			turn()
		}
	})
	defer func() {
		changed()
		group.Wait()
		c.t.Logf("after %v, %s is over: %d connections had to be answered, as many had not, %d failed", c.elapsed(), what, turns, len(failures))
		if err := errors.Join(failures...); err != nil {
			c.t.Errorf("during %s:\n%v", what, err)
		}
	}()
	change()
}
