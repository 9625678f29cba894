// Package check is the command "ipvs-proxy check". It reports whether a node or a cluster is ready for the proxy.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// errNotReady reports that a check failed.
var errNotReady = errors.New("this node is not ready: see the lines marked FAIL")

// checkInput is what the proxy would start with.
type checkInput struct {
	// Config is nil if ConfigErr is not. The node is then checked against the defaults.
	Config    *config.Config
	ConfigErr error
	// ProxyArgs holds the running proxy's arguments if check was given no flags, and Config was parsed from them.
	ProxyArgs []string
}

// Run runs "ipvs-proxy check" with the arguments that follow that word. version is this program's version.
//
// Without a subcommand, Run judges this node for a proxy with the given flags. With no flags at all, it uses the
// running proxy's flags. It prints one finding a line, and returns an error if the proxy would not work here.
// The subcommands are "nodes", "services" and "answer". An error in the command line wraps config.ErrUsage.
//
// No check changes the cluster or how the node forwards packets, although a probe can make the kernel load a module.
func Run(ctx context.Context, args []string, version string) error {
	if len(args) == 0 {
		proxy := host.ProxyArgs()
		cfg, err := proxy.Parse()
		return checkNode(ctx, os.Stdout, version, checkInput{Config: cfg, ConfigErr: err, ProxyArgs: proxy.Args})
	}
	switch args[0] {
	case "nodes":
		return checkNodes(ctx, os.Stdout, os.Stderr, version, args[1:])
	case "services":
		return checkServices(ctx, os.Stdout, version, args[1:])
	case "answer":
		return checkAnswer(ctx, os.Stdout, version, args[1:])
	}
	cfg, err := config.Parse(args)
	return checkNode(ctx, os.Stdout, version, checkInput{Config: cfg, ConfigErr: err})
}

// checkNode prints one line for each finding, and returns errNotReady if the proxy would not work.
func checkNode(ctx context.Context, out io.Writer, version string, in checkInput) error {
	switch {
	case errors.Is(in.ConfigErr, pflag.ErrHelp):
		config.Usage(out)
		return nil
	case errors.Is(in.ConfigErr, config.ErrUsage):
		return in.ConfigErr
	case in.ConfigErr == nil && in.Config.Action() != "":
		return fmt.Errorf("%w: check cannot be combined with %s", config.ErrUsage, in.Config.Action())
	}
	r := &report{out: out, version: version}
	r.node(ctx, in)
	if r.failed {
		return errNotReady
	}
	return nil
}

// node adds a finding for each thing that the proxy needs on this node. It returns the cluster's objects, or nil
// if they could not be read.
func (r *report) node(ctx context.Context, in checkInput) *cluster.Store {
	cfg := in.Config
	if len(in.ProxyArgs) > 0 {
		r.ok("flags", "the proxy's: "+strings.Join(in.ProxyArgs, " "))
	}
	var store *cluster.Store
	if r.must("config", in.ConfigErr, "valid") {
		for _, warning := range cfg.Warnings {
			r.warn("config", warning)
		}
		store = r.cluster(ctx, cfg)
		if store != nil {
			r.pods(cfg.DetectLocal, store)
			if !r.forFleet {
				r.add(clustercheck.Services(cfg, store, "")...)
			}
		}
	} else {
		cfg, _ = config.Parse(nil)
	}
	if cfg == nil {
		return nil
	}

	r.ok("kernel", "Linux "+host.KernelRelease())
	if kernel := r.kernel(cfg); kernel != nil {
		defer kernel.Close()
		r.forwarding(kernel, store)
		states, _ := hostfirewall.InspectLegacy() // the advice in r.iptables tells of an error
		r.iptables(states)
		if inputs, err := kernel.Rules.InputChains(); r.must(inputSubject, err, "") {
			r.inputPolicy(cfg.InputAcceptOutside, podsKnown(cfg.DetectLocal, store), inputs, states)
		}
		r.closedInputChains(kernel)
		r.conntrackHelpers("/sys/module")
		r.routingRules(kernel)
		r.predecessor(ctx, cfg, kernel)
		if store != nil {
			r.servicesHere(kernel, store)
			r.orphans(ctx, kernel, store)
		}
	}
	return store
}

func (r *report) kernel(cfg *config.Config) *node.Kernel {
	kernel, err := node.Open(cfg)
	if errors.Is(err, os.ErrPermission) {
		r.must("privileges", err, "")
		return nil
	}
	if !r.must("IPVS", err, "available") {
		return nil
	}
	r.ok("privileges", "NET_ADMIN")
	for _, requirement := range kernel.Requirements() {
		r.must(requirement.Name, requirement.Check(), requirement.Met)
	}
	for _, warning := range kernel.Settings.Sysctls.Warnings() {
		r.warn("sysctls", warning)
	}
	if current, wanted, err := kernel.Settings.Sysctls.ConnTabBits(); err == nil { // a container may have no /sys
		r.connectionTable(current, wanted)
	}
	for _, extra := range kernel.Extras() {
		if err := extra.Check(); err != nil {
			r.warn(extra.Name, err.Error())
		} else {
			r.ok(extra.Name, extra.Met)
		}
	}
	return kernel
}

func (r *report) iptables(states []hostfirewall.LegacyState) {
	const subject = "iptables backend"
	advice := node.LegacyAdvice()
	acceptsErr := hostfirewall.CheckLegacyForward()
	r.must(subject, acceptsErr, "")
	for _, line := range advice {
		if acceptsErr == nil || !strings.Contains(acceptsErr.Error(), line) {
			r.warn(subject, line)
		}
	}
	switch {
	case acceptsErr != nil || len(advice) > 0:
	case len(states) > 0:
		r.ok(subject, "legacy tables exist, and nothing in them blocks the proxy")
	default:
		r.ok(subject, "no legacy tables")
	}
}

func (r *report) predecessor(ctx context.Context, cfg *config.Config, kernel *node.Kernel) {
	if host.Locked() {
		r.ok("running proxy", "ipvs-proxy")
	} else if mode, err := kubeproxy.RunningMode(ctx, cfg.MetricsAddress); err != nil {
		r.must("running proxy", err, "")
	} else if mode != "" {
		r.ok("running proxy", "kube-proxy in "+mode+" mode; ipvs-proxy would wait until it stops")
	} else {
		r.ok("running proxy", "none")
	}

	modes, err := kernel.Rules.Leftovers()
	if !r.must("leftovers", err, "") {
		return
	}
	if modes == 0 {
		r.ok("leftovers", "nftables holds no rules from kube-proxy")
	} else {
		r.ok("leftovers", "the rules of kube-proxy's "+modes.String()+" mode will be removed after ipvs-proxy has written its own rules")
	}
}

// orphansShown limits the findings that each name one virtual server that the proxy would remove.
const orphansShown = 20

func (r *report) orphans(ctx context.Context, kernel *node.Kernel, store *cluster.Store) {
	const subject = "virtual servers"
	options, err := kernel.OneShot().Options(store)
	if !r.must(subject, err, "") {
		return
	}
	writes, err := proxier.DryRun(ctx, options)
	if !r.must(subject, err, "") {
		return
	}
	deletions := slices.DeleteFunc(writes.IPVS, func(op ipvs.Op) bool { return op.Verb != ipvs.DeleteVirtual })
	slices.SortFunc(deletions, func(a, b ipvs.Op) int { return a.Key.Compare(b.Key) })
	for _, op := range deletions[:min(len(deletions), orphansShown)] {
		addr := op.Key.Addr.Addr()
		r.warn(subject, fmt.Sprintf("%s belongs to no Service and would be removed; to keep it, add %s/%d to ipvs.excludeCIDRs", op.Key, addr, addr.BitLen()))
	}
	switch {
	case len(deletions) == 0:
		r.ok(subject, "none would be removed")
	case len(deletions) > orphansShown:
		r.warn(subject, fmt.Sprintf("%d more would be removed", len(deletions)-orphansShown))
	}
}
