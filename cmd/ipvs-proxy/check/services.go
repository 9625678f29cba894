package check

import (
	"context"
	"errors"
	"fmt"
	"io"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
)

const checkServicesPurpose = `Lists the Services that will behave differently than under kube-proxy in the cluster's mode, and how.
It needs no node and no root, and exits 0 whatever it finds.`

// checkServices runs "check services".
func checkServices(ctx context.Context, out io.Writer, version string, args []string) error {
	flags := newKubectlFlags("check services", version)
	file := flags.String("config", "", "Read the KubeProxyConfiguration from `FILE`, and not from kube-proxy's ConfigMap. Its kubeconfig is not used.")
	mode := flags.String("proxy-mode", "", "Compare with the defaults of this `MODE`, where kube-proxy has no file: ipvs, iptables or nftables.")
	if run, err := flags.parse(out, checkServicesPurpose, args); !run {
		return err
	}
	if *file != "" && *mode != "" {
		return fmt.Errorf("%w: --proxy-mode cannot be combined with --config, whose file names the mode", config.ErrUsage)
	}
	r := &report{out: out}
	cfg, err := config.Parse([]string{"--config=" + *file, "--proxy-mode=" + *mode})
	if err == nil && *file == "" && *mode == "" {
		cfg, err = r.clusterConfig(ctx, flags, cfg)
	}
	if err != nil {
		return err
	}
	api, err := flags.open(cfg)
	if err != nil {
		return err
	}
	store, err := source.FirstViewWithNodes(ctx, api)
	if err != nil {
		return err
	}
	r.services(cfg, store)
	return nil
}

// clusterConfig returns the configuration in kube-proxy's ConfigMap. If there is none to read, it says so and returns the defaults.
func (r *report) clusterConfig(ctx context.Context, flags *kubectlFlags, defaults *config.Config) (*config.Config, error) {
	api, err := flags.open(defaults)
	if err != nil {
		return nil, err
	}
	defer api.Close()
	origin, content, err := api.ProxyConfig(ctx)
	if errors.Is(err, source.ErrNoProxyConfig) {
		r.warn("config", fmt.Sprintf("%v; comparing with kube-proxy's default mode, %s: for another, pass --config or --proxy-mode", err, defaults.Mode))
		return defaults, nil
	} else if err != nil {
		return nil, err
	}
	// The DaemonSet's flag overrides any name in the file.
	cfg, err := config.ParseContent(origin, content, "--hostname-override="+defaults.NodeName)
	if err != nil {
		return nil, err
	}
	r.ok("config", origin)
	return cfg, nil
}

// services lists how the Services will behave differently than under kube-proxy, as far as the cluster's objects
// show that.
func (r *report) services(cfg *config.Config, store *cluster.Store) {
	inputs := planInputs(store)
	options := plan.NewOptions(cfg, true)
	for _, text := range plan.CommonDifferences(cfg.Mode, inputs, options) {
		r.warn("under IPVS", text)
	}
	differences := plan.Differences(cfg.Mode, inputs, options, store.Node(), store.Peers())
	r.differences(differences)
	// A family without source ranges is open under kube-proxy too. It is listed because nothing else shows the
	// operator all such Services at once.
	r.differences(plan.UnguardedFamilies(inputs))
	differing := sets.New[cluster.Name]()
	for _, difference := range differences {
		differing.Insert(difference.Service)
	}
	summary := r.ok
	if len(differing) > 0 {
		summary = r.warn
	}
	summary("Services", fmt.Sprintf("%d of %d will behave differently than under kube-proxy's %s mode", len(differing), len(inputs), cfg.Mode.Title()))
}

// servicesHere lists the differences from kube-proxy that depend on this node's addresses and listening programs.
func (r *report) servicesHere(kernel *node.Kernel, store *cluster.Store) {
	local, err := node.ReadAddresses()
	if !r.must("addresses", err, "") {
		return
	}
	facts := kernel.NewProber(local.Addrs, zap.NewNop()).Probe(prober.Request{Listeners: true})
	here := plan.NewNode(plan.NewOptions(kernel.Config, kernel.CheckIPv6() == nil), store.Node(), store.Peers(), facts)
	r.differences(plan.DifferencesOn(planInputs(store), here))
}

func (r *report) differences(all []plan.Difference) {
	for _, difference := range all {
		r.warn("Service", difference.Service.String()+": "+difference.Text)
	}
}

// planInputs returns the plan's input for each Service that the proxy does not skip.
func planInputs(store *cluster.Store) (inputs []plan.Input) {
	for _, service := range store.Services() {
		if service.Skip == 0 {
			_, slices := store.Service(service.Name)
			inputs = append(inputs, plan.Input{Service: service, Slices: slices})
		}
	}
	return inputs
}
