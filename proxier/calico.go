package proxier

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

const (
	// felixRestartLimit is several times what Felix needs to restart and to write its rules.
	felixRestartLimit = 30 * time.Second
	felixPoll         = 500 * time.Millisecond
)

var errFelixIsNotBack = errors.New("the take-over waits for Calico's Felix, whose rules would let IPVS bypass NetworkPolicy; " +
	"kube-proxy's rules still serve, but nobody updates them; restart calico-node on this node or, if Calico was removed, reboot the node")

// awaitFelix keeps IPVS from serving until Calico's Felix applies NetworkPolicy to its traffic.
//
// Felix turns its IPVS support on by a restart, when it sees kube-ipvs0. Its old rules stay until it
// is back. They deny allowed clients, and admit denied ones to this node's pods. So we create the
// device and write nothing else, while kube-proxy's rules go on serving.
func (p *Proxier) awaitFelix(ctx context.Context) error {
	if p.felixRules == nil {
		return nil
	}
	rules, err := p.felixRules()
	if err != nil || !rules.WithoutIPVS {
		return err
	}
	// If IPVS serves already, a wait would protect nothing.
	bound, err := p.kernel.Device.Addresses()
	if err != nil || len(bound) > 0 {
		return err
	}
	serving, err := p.predecessor.Serving()
	if err != nil {
		return err
	}
	if err := p.shared.ensureDevice(); err != nil {
		return err
	}
	p.report.log.Info("Waiting for Calico's Felix to restart with its IPVS support")
	return p.pollFelix(ctx, rules, serving)
}

// pollFelix waits without a limit only while kube-proxy's rules serve and Felix is not back. Without
// those rules, Felix may need the API server's Service from us in order to start. Once some of its
// rules have IPVS support, the others may be leftovers in a backend that it no longer uses.
func (p *Proxier) pollFelix(ctx context.Context, rules netfilter.FelixRules, kubeProxyServes bool) (err error) {
	began := time.Now()
	deadline := began.Add(felixRestartLimit)
	for rules.WithoutIPVS {
		overdue := !time.Now().Before(deadline)
		mustWait := kubeProxyServes && !rules.WithIPVS
		if overdue && !mustWait {
			p.report.nodeProblem(metrics.CalicoNotReady, "Serving although some of Calico's rules lack IPVS support: "+
				"NetworkPolicy may not hold for Services until calico-node has restarted on this node")
			return nil
		}
		if overdue {
			p.report.log.Error("Cannot take over", zap.Error(errFelixIsNotBack), zap.Duration("waited", time.Since(began)))
			p.report.raise(&cluster.Service{}, metrics.CalicoNotReady, errFelixIsNotBack.Error())
			deadline = time.Now().Add(felixRestartLimit)
		}
		if !wait.Sleep(ctx, felixPoll) {
			return nil
		}
		rules, err = p.felixRules()
		if err != nil {
			return err
		}
		if mustWait && rules.WithIPVS {
			deadline = time.Now().Add(felixRestartLimit) // for the other family's rules
		}
	}
	p.report.log.Info("Calico's Felix has its IPVS support", zap.Duration("waited", time.Since(began)))
	return nil
}
