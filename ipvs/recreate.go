package ipvs

import (
	"cmp"
	"time"
)

// While net.ipv4.vs.expire_nodest_conn is on, deleting a real server has a kernel worker
// walk the whole connection table (Linux 5.9 and later). The walk ends each connection whose real
// server is missing at that moment, which includes one that Recreate is about to create again.
// Nothing shows when a walk has ended. So a node that recreates real servers must start no walks.

// longestWalk is how long Recreate waits after a deletion that may have started a walk all the same.
const longestWalk = time.Second

// ApplyWithoutWalk is Apply for a caller that has turned net.ipv4.vs.expire_nodest_conn off.
// Once that is on again, each connection of a deleted real server ends at its client's next packet.
func (c *Client) ApplyWithoutWalk(ops []Op) []error { return c.apply(ops) }

// Recreate deletes each real server ahead of its CreateReal, which makes it the newest.
// Its connections find it again, provided that net.ipv4.vs.expire_nodest_conn is off meanwhile.
func (c *Client) Recreate(creations []Op) error {
	if last := c.deletedAt.Load(); last != nil {
		time.Sleep(longestWalk - time.Since(*last))
	}
	var ops []Op
	for _, op := range creations {
		ops = append(ops, Op{Verb: DeleteReal, Key: op.Key, Real: op.Real}, op)
	}
	return cmp.Or(c.apply(ops)...)
}

// Deletes reports whether the operation deletes a real server, or a virtual server with all its real servers.
func (op Op) Deletes() bool { return op.Verb == DeleteReal || op.Verb == DeleteVirtual }
