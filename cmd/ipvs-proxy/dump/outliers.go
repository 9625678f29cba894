package dump

import (
	"context"
	"errors"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// askEjections asks the running proxy which endpoints its outlier detection has ejected, so that a plan made in this process
// ejects them too. The kernel holds the effect of the ejections even if the dump was given other flags than that proxy. If
// no proxy answers, no endpoint counts as ejected, as after a restart.
func (c *command) askEjections(ctx context.Context) {
	c.ejections = nil
	err := c.proxy.exchange(ctx, request{EjectionsOnly: true}, func(m *message) error {
		c.ejections = m.Ejections
		return nil
	})
	if errors.Is(err, errNoProxy) {
		err = nil
	}
	c.noProxyView = err
}

// ejected lists the virtual server's ejected endpoints, even if their real servers are gone from the kernel.
func (s *virtualServer) ejected() plan.Endpoints {
	if s.claim.Frontend == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.claim.Frontend.Endpoints), func(e plan.Endpoint) bool { return e.Reason != plan.Ejected })
}
