package node

import (
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// orderClient makes the writes to IPVS that must keep the connections of a deleted real server. It turns
// net.ipv4.vs.expire_nodest_conn off during each call.
type orderClient struct {
	table   *ipvs.Client
	sysctls *host.Sysctls
}

func (c orderClient) Recreate(ops []ipvs.Op) error {
	return c.sysctls.KeepingConnections(func() error { return c.table.Recreate(ops) })
}

func (c orderClient) ApplyWithoutWalk(ops []ipvs.Op) (errs []error) {
	err := c.sysctls.KeepingConnections(func() error {
		errs = c.table.ApplyWithoutWalk(ops)
		return nil
	})
	if err != nil {
		return slices.Repeat([]error{err}, len(ops))
	}
	return errs
}
