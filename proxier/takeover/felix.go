package takeover

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
)

const (
	// FelixRestartLimit is several times as long as Felix needs to restart and to write its rules.
	FelixRestartLimit = 30 * time.Second
	felixPoll         = 500 * time.Millisecond
)

var errFelixIsNotBack = errors.New("the take-over waits for Calico's Felix, because its current rules would let IPVS bypass NetworkPolicy; " +
	"kube-proxy's rules still handle the traffic, but are no longer updated; restart calico-node on this node or, if Calico was removed, reboot the node")

// awaitFelix keeps IPVS from serving until Calico's Felix applies NetworkPolicy to IPVS's traffic, or until pollFelix gives up.
// It does not wait if Felix has no rules without IPVS support, or if kube-ipvs0 already has addresses.
//
// Felix restarts when it sees kube-ipvs0, and comes back with its IPVS support on. Until then its old rules stay.
// They deny allowed clients, and admit denied clients to this node's pods. So we create the
// device and write nothing else, while kube-proxy's rules go on serving.
func (f *Feature) awaitFelix(ctx context.Context) error {
	rules, err := f.kernel.FelixRules()
	if err != nil || !rules.WithoutIPVS {
		return err
	}
	// If IPVS serves already, a wait would protect nothing.
	bound, err := f.kernel.Device.Addresses()
	if err != nil || len(bound) > 0 {
		return err
	}
	serving, err := f.kernel.KubeProxy.Serving()
	if err != nil {
		return err
	}
	if err := f.kernel.Device.Ensure(); err != nil {
		return err
	}
	f.loop.Report().Log.Info("Waiting for Calico's Felix to restart with its IPVS support")
	return f.pollFelix(ctx, rules, serving)
}

// pollFelix waits until all of Felix's rules have IPVS support. It gives up after FelixRestartLimit in two cases:
//
//   - kube-proxy's rules do not serve. Felix may then need us in order to reach the API server's Service.
//   - Some of Felix's rules have IPVS support. The others may be leftovers in an iptables backend that Felix no longer uses.
func (f *Feature) pollFelix(ctx context.Context, rules FelixRules, kubeProxyServes bool) (err error) {
	report := f.loop.Report()
	began := time.Now()
	deadline := began.Add(FelixRestartLimit)
	for rules.WithoutIPVS {
		overdue := !time.Now().Before(deadline)
		mustWait := kubeProxyServes && !rules.WithIPVS
		if overdue && !mustWait {
			report.NodeProblem(metrics.CalicoNotReady, "Serving although some of Calico's rules lack IPVS support: "+
				"NetworkPolicy may not be enforced for Services until calico-node has restarted on this node")
			return nil
		}
		if overdue {
			report.Log.Error("Cannot take over", zap.Error(errFelixIsNotBack), zap.Duration("waited", time.Since(began)))
			report.RaiseOnNode(metrics.CalicoNotReady, errFelixIsNotBack.Error())
			deadline = time.Now().Add(FelixRestartLimit)
		}
		if !wait.Sleep(ctx, felixPoll) {
			return ctx.Err()
		}
		rules, err = f.kernel.FelixRules()
		if err != nil {
			return err
		}
		if mustWait && rules.WithIPVS {
			deadline = time.Now().Add(FelixRestartLimit) // Felix is back, and gets this long for the other family's rules
		}
	}
	report.Log.Info("Calico's Felix has its IPVS support", zap.Duration("waited", time.Since(began)))
	return nil
}
