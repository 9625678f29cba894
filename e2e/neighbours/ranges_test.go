//go:build neighbours

package neighbours

import (
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

// runMatrixOfRanges gives the Services a port range, and tries a port of it wherever the matrix has a ClusterIP or
// a load-balancer IP. Each connection must fare as on the declared port. A range has no direct return, so those Services are left out.
func (c *cluster) runMatrixOfRanges() {
	c.t.Helper()
	for _, svc := range c.services {
		if svc.forwarding != directReturn {
			c.Apply(svc.Annotated("port-ranges", "tcp/9000-9999, udp/9000-9999"))
		}
	}
	c.Sync()
	answered, unanswered := c.cells(func(p path) bool {
		return p.service.forwarding != directReturn && (p.address == clusterIP || p.address == loadBalancerIP)
	})
	for _, cells := range [][]cell{answered, unanswered} {
		for i := range cells {
			cells[i].target = cells[i].target.At(rig.OtherBackendPort)
		}
	}
	c.tryCells("the matrix of ranges", answered, unanswered)
}
