package check

import (
	"context"
	"io"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

const checkServicesPurpose = `Lists the Services that will behave differently than under kube-proxy, and says what changes.
Run it wherever kubectl works. It does not need root. The exit status is 0 even if it finds differences.`

// checkServices runs "check services".
func checkServices(ctx context.Context, out io.Writer, version string, args []string) error {
	flags := newKubectlFlags("check services", version)
	var baseline clustercheck.Baseline
	baseline.AddFlags(flags.FlagSet)
	if run, err := flags.parse(out, checkServicesPurpose, args); !run {
		return err
	}
	r := &report{out: out}
	cfg, findings, err := baseline.Config(ctx, flags.open)
	if err != nil {
		return err
	}
	r.add(findings...)
	api, err := flags.open(cfg)
	if err != nil {
		return err
	}
	store, err := source.FirstViewWithNodes(ctx, api)
	if err != nil {
		return err
	}
	r.add(clustercheck.Services(cfg, store, "")...)
	return nil
}

// servicesHere lists the differences from kube-proxy that depend on this node's addresses and listening programs.
func (r *report) servicesHere(kernel *node.Kernel, store *cluster.Store) {
	local, err := node.ReadAddresses()
	if !r.must("addresses", err, "") {
		return
	}
	facts := kernel.NewProber(local.Addrs, zap.NewNop()).Probe(prober.Request{Listeners: true})
	here := plan.NewNode(plan.NewOptions(kernel.Config, kernel.CheckIPv6() == nil), store.Node(), store.Peers(), facts)
	r.add(clustercheck.OfDifferences(plan.DifferencesOn(clustercheck.PlanInputs(store), here))...)
}
