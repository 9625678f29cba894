package ipvs

import (
	"cmp"
	"time"
)

// While net.ipv4.vs.expire_nodest_conn is on, deleting a real server makes a kernel worker walk the whole
// connection table (ip_vs_expire_nodest_conn_flush, Linux 5.9 and later). The walk ends every connection
// whose real server is missing at that moment. That includes a real server that Recreate has
// deleted and is about to create again. The kernel does not show when a walk has ended.
// A node that re-creates real servers must therefore avoid starting walks.

// longestWalk is the time that we allow for a walk. Recreate waits until this long has passed since the last deletion
// by Apply, which may have started a walk.
const longestWalk = time.Second

// ApplyWithoutWalk is Apply for a caller that has turned net.ipv4.vs.expire_nodest_conn off.
// Its deletions start no walk of the connection table, so they do not delay Recreate.
// After the sysctl is on again, a connection to a deleted real server ends at its client's next packet.
func (c *Client) ApplyWithoutWalk(ops []Op) []error { return c.apply(ops) }

// Recreate takes CreateReal ops for existing real servers. It deletes each real server and creates it again, which
// makes it the newest in the kernel's list. The real server keeps its connections, provided that
// net.ipv4.vs.expire_nodest_conn is off during the call. Recreate tries every op, and returns the first failure.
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
