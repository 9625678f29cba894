package offload

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
)

// Check returns an error if this kernel cannot offload flows, or cannot end them. It may have the kernel load modules, and leaves no table.
func Check() error {
	if !deletesOffloadedFlows(host.KernelRelease()) {
		return errors.New("the kernel cannot delete the conntrack entry of an offloaded flow; that needs Linux 5.15.115, 6.1.32, 6.3.6 or 6.4")
	}
	// The last request fails with EEXIST, so the kernel checks the others and commits none.
	const name = tableName + "-check"
	err := nft.Transact(func(conn *nftables.Conn) error {
		err := queueTable(conn, name)
		conn.CreateTable(nft.Inet.Table(name))
		return err
	})
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the kernel lacks the module nft_flow_offload or nf_flow_table_inet")
	}
	return nil // Table.Ensure meets any other failure too, and reports it
}

// deletesOffloadedFlows reports whether a release of Linux has commit 9b7c68b3911a ("netfilter: ctnetlink: Support offloaded conntrack
// entry deletion"). Without it, a deletion fails with EBUSY, so neither a policy engine nor the end of a drain could end an offloaded flow.
// Only a real flow could test that, because netlink cannot give an entry the status IPS_OFFLOAD.
func deletesOffloadedFlows(release string) bool {
	var major, minor, patch int
	_, _ = fmt.Sscanf(release, "%d.%d.%d", &major, &minor, &patch) // a missing part stays 0
	backports := map[[2]int]int{{5, 15}: 115, {6, 1}: 32, {6, 3}: 6}
	if first, has := backports[[2]int{major, minor}]; has {
		return patch >= first
	}
	return slices.Compare([]int{major, minor}, []int{6, 4}) >= 0
}
