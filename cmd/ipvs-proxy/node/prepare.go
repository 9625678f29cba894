package node

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// patience is how long the kernel may take before the log says so.
const patience = 5 * time.Second

// LogIfSlow logs a warning if done is not called within patience, to explain a long wait in Open or Check. The wait has no
// deadline: the kernel loads a module inside the call that needs it, and a restarted proxy would only wait for the same
// module again.
func LogIfSlow(log *zap.Logger) (done func()) {
	timer := time.AfterFunc(patience, func() { log.Warn("Still waiting for the kernel, which may be loading modules") })
	return func() { timer.Stop() }
}

// Prepare is --init-only: it loads the modules and writes the sysctls, which needs a privileged container. The proxy's own
// container then needs only NET_ADMIN. Prepare also sets the IPVS timeouts, creates kube-ipvs0 and reserves the default
// NodePorts.
func Prepare(cfg *config.Config, log *zap.Logger) error {
	defer LogIfSlow(log)()
	k, err := Open(cfg)
	if err != nil {
		return err
	}
	defer k.Close()
	if err := k.Check(); err != nil {
		return err
	}
	changed, err := k.Settings.Ensure()
	if err = errors.Join(err, k.Device.Ensure()); err != nil {
		return err
	}
	for _, warning := range k.Settings.Sysctls.Warnings() {
		log.Warn(warning)
	}
	if err := k.Ports.ReserveDefaultRange(); err != nil {
		log.Warn("Cannot reserve the NodePorts, so an outgoing connection may get one as its source port and fail", zap.Error(err))
	}

	var group sync.WaitGroup
	for _, extra := range k.Extras() {
		group.Go(func() {
			if err := extra.Check(); err != nil {
				log.Warn("The proxy will run without a feature", zap.String("feature", extra.Name), zap.Error(err))
			}
		})
	}
	// Load every scheduler, since a Service's annotation may name any of them. A missing scheduler is no error here: a
	// Service that names it gets an Event.
	var absent []string
	for _, name := range ipvs.Schedulers {
		if errors.Is(k.IPVS.CheckScheduler(name), ipvs.ErrNoScheduler) {
			absent = append(absent, name)
		}
	}
	loadForwardingModules(k, log)
	k.Rules.LoadFilterMatches()
	loadLegacyMatches()
	group.Wait()
	log.Info("The node is prepared", zap.Strings("changed", changed), zap.Strings("absentSchedulers", absent))
	return nil
}

// loadLegacyMatches loads the modules of the matches that only our rules in the legacy iptables backend use.
func loadLegacyMatches() {
	nl := nlsock.New(unix.NETLINK_NETFILTER)
	defer nl.Close()
	// Errors are ignored: most nodes never need these matches, and a write that needs a missing one reports that.
	_ = nl.FindMatch(unix.NFPROTO_IPV4, "comment", 0)
	_ = nl.FindMatch(unix.NFPROTO_IPV4, "connmark", 1)
}
