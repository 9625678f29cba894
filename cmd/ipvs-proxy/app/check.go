package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/xtables"
)

// errNotReady reports that a check failed.
var errNotReady = errors.New("this node is not ready: see the lines marked FAIL")

// checkInput is what the proxy would start with.
type checkInput struct {
	// Config is nil if ConfigErr is not. The node is then checked against the defaults.
	Config    *config.Config
	ConfigErr error
	// ProxyArgs is set if Config comes of the proxy's arguments, for want of any of the command's own.
	ProxyArgs []string
}

// check prints one line for each finding, and returns errNotReady if the proxy would not work.
func check(ctx context.Context, out io.Writer, in checkInput) error {
	r := &report{out: out}
	r.node(ctx, in)
	if r.failed {
		return errNotReady
	}
	return nil
}

// node reports all that the proxy needs here. It returns the cluster, if that could be read.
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
				r.services(cfg, store)
			}
		}
	} else {
		cfg, _ = config.Parse(nil)
	}
	if cfg == nil {
		return nil
	}

	r.ok("kernel", "Linux "+host.KernelRelease())
	if node := r.kernel(cfg); node != nil {
		defer node.Close()
		r.directReturn(node, store)
		states, _ := xtables.Inspect() // the advice in r.iptables tells of an error
		r.iptables(states)
		if inputs, err := node.Rules.InputChains(); r.must(inputSubject, err, "") {
			r.inputPolicy(cfg.InputAcceptOutside, podsKnown(cfg.DetectLocal, store), inputs, states)
		}
		r.closedInputChains(node)
		r.conntrackHelpers("/sys/module")
		r.routingRules(node)
		r.predecessor(ctx, cfg, node)
		if store != nil {
			r.servicesHere(node, store)
			r.orphans(ctx, node, store)
		}
	}
	return store
}

// A mark says how grave a finding is.
type mark string

const (
	markOK   mark = "ok"
	markWarn mark = "warn"
	markFail mark = "FAIL"
)

// marks has the gravest last.
var marks = []mark{markOK, markWarn, markFail}

func (m mark) gravity() int { return slices.Index(marks, m) }

// A finding is one line of a report.
type finding struct {
	Mark    mark   `json:"mark"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

func (f finding) String() string {
	return logging.Line(fmt.Sprintf("%-4s  %-16s %s", f.Mark, f.Subject, f.Text))
}

type report struct {
	out io.Writer
	// forFleet leaves out what concerns the cluster and not this node, and keeps the findings.
	forFleet bool
	findings []finding
	failed   bool
}

func (r *report) line(mark mark, subject, text string) {
	found := finding{mark, subject, text}
	if r.forFleet {
		r.findings = append(r.findings, found)
	}
	_, _ = fmt.Fprintln(r.out, found)
}

func (r *report) ok(subject, text string)   { r.line(markOK, subject, text) }
func (r *report) warn(subject, text string) { r.line(markWarn, subject, text) }

// must reports a requirement, and whether it is met.
func (r *report) must(subject string, err error, met string) bool {
	if err != nil {
		r.failed = true
		r.line(markFail, subject, err.Error())
	} else if met != "" {
		r.ok(subject, met)
	}
	return err == nil
}

func (r *report) kernel(cfg *config.Config) *kernel {
	node, err := openKernel(cfg)
	if errors.Is(err, os.ErrPermission) {
		r.must("privileges", err, "")
		return nil
	}
	if !r.must("IPVS", err, "available") {
		return nil
	}
	r.ok("privileges", "NET_ADMIN")
	for _, requirement := range node.requirements() {
		r.must(requirement.Name, requirement.Check(), requirement.Met)
	}
	for _, warning := range node.Settings.Sysctls.Warnings() {
		r.warn("sysctls", warning)
	}
	for _, extra := range node.extras() {
		if err := extra.Check(); err != nil {
			r.warn(extra.Name, err.Error())
		} else {
			r.ok(extra.Name, extra.Met)
		}
	}
	return node
}

func (r *report) iptables(states []xtables.State) {
	const subject = "iptables backend"
	advice := legacyAdvice()
	acceptsErr := xtables.CheckAccepts()
	r.must(subject, acceptsErr, "")
	for _, line := range advice {
		if acceptsErr == nil || !strings.Contains(acceptsErr.Error(), line) {
			r.warn(subject, line)
		}
	}
	switch {
	case acceptsErr != nil || len(advice) > 0:
	case len(states) > 0:
		r.ok(subject, "legacy tables exist, and hold nothing in our way")
	default:
		r.ok(subject, "no legacy tables")
	}
}

func (r *report) predecessor(ctx context.Context, cfg *config.Config, node *kernel) {
	if host.Locked() {
		r.ok("running proxy", "ipvs-proxy")
	} else if mode, err := kubeproxy.RunningMode(ctx, cfg.MetricsAddress); err != nil {
		r.must("running proxy", err, "")
	} else if mode != "" {
		r.ok("running proxy", "kube-proxy in "+mode+" mode; ipvs-proxy would wait until it stops")
	} else {
		r.ok("running proxy", "none")
	}

	modes, err := node.Rules.Leftovers()
	if !r.must("leftovers", err, "") {
		return
	}
	if modes == 0 {
		r.ok("leftovers", "no rules of kube-proxy's in nftables")
	} else {
		r.ok("leftovers", "the rules of kube-proxy's "+modes.String()+" mode will be removed once ours are in")
	}
}

// orphansShown is how many virtual servers get a line of their own.
const orphansShown = 20

func (r *report) orphans(ctx context.Context, node *kernel, store *cluster.Store) {
	const subject = "virtual servers"
	writes, err := node.dryRun(ctx, store)
	if !r.must(subject, err, "") {
		return
	}
	deletions := slices.DeleteFunc(writes.IPVS, func(op ipvs.Op) bool { return op.Verb != ipvs.DeleteVirtual })
	slices.SortFunc(deletions, func(a, b ipvs.Op) int { return a.Key.Compare(b.Key) })
	for _, op := range deletions[:min(len(deletions), orphansShown)] {
		addr := op.Key.Addr.Addr()
		r.warn(subject, fmt.Sprintf("%s is no Service's and would be removed; to keep it, add %s/%d to ipvs.excludeCIDRs", op.Key, addr, addr.BitLen()))
	}
	switch {
	case len(deletions) == 0:
		r.ok(subject, "none would be removed")
	case len(deletions) > orphansShown:
		r.warn(subject, fmt.Sprintf("%d more would be removed", len(deletions)-orphansShown))
	}
}
