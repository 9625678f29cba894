package nft

import (
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

// Flowtable names a flowtable: a cache of flows whose packets the kernel forwards as soon as they come in on one of the flowtable's devices.
type Flowtable struct {
	Family      Family
	Table, Name string
}

// devicesPerMessage is below NFT_NETDEVICE_MAX, the kernel's limit for the devices in one message.
const devicesPerMessage = 128

func (t Flowtable) name(b *nlsock.Batch) {
	b.String(nftables.NFTA_FLOWTABLE_TABLE, t.Table)
	b.String(nftables.NFTA_FLOWTABLE_NAME, t.Name)
}

// Queue queues the creation of the flowtable, with no device.
func (t Flowtable) Queue(conn *nftables.Conn) {
	conn.AddFlowtable(&nftables.Flowtable{Table: t.Family.Table(t.Table), Name: t.Name})
}

// SetDevices gives a flowtable exactly these devices, in one transaction. The flows on the devices that stay are not disturbed.
// It does nothing if the flowtable does not exist.
//
// Before Linux 6.16 the kernel itself removes a device that is deleted. Later kernels keep its name.
func (c *Client) SetDevices(t Flowtable, wanted []string) error {
	found, err := query(c, t.Family, nftables.NFT_MSG_GETFLOWTABLE, 0, t.name, func(attrs []byte) []byte { return attrs })
	if found == nil {
		return err
	}
	missing := map[string]bool{}
	for _, name := range wanted {
		missing[name] = true
	}
	var unwanted []string
	for _, raw := range nlsock.Attrs(FindPath(found, nftables.NFTA_FLOWTABLE_HOOK, nftables.NFTA_FLOWTABLE_DEVS)) {
		name := nlsock.String(raw)
		if !missing[name] {
			unwanted = append(unwanted, name)
		}
		delete(missing, name)
	}
	added := slices.DeleteFunc(slices.Clone(wanted), func(name string) bool { return !missing[name] })
	if len(added)+len(unwanted) == 0 {
		return nil
	}

	// google/nftables cannot encode the removal of a device.
	var b nlsock.Batch
	batchHeader := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	b.Begin(unix.NFNL_MSG_BATCH_BEGIN, unix.NLM_F_REQUEST, batchHeader)
	t.queueDevices(&b, nftables.NFT_MSG_DELFLOWTABLE, unwanted)
	t.queueDevices(&b, nftables.NFT_MSG_NEWFLOWTABLE, added)
	b.Begin(unix.NFNL_MSG_BATCH_END, unix.NLM_F_REQUEST, batchHeader)
	return c.socket.Commit(&b)
}

func (t Flowtable) queueDevices(b *nlsock.Batch, msg uint16, names []string) {
	for some := range slices.Chunk(names, devicesPerMessage) {
		b.BeginNetfilter(unix.NFNL_SUBSYS_NFTABLES, msg, 0, byte(t.Family.Number))
		t.name(b)
		b.Nest(nftables.NFTA_FLOWTABLE_HOOK)
		b.BigUint32(nftables.NFTA_FLOWTABLE_HOOK_NUM, unix.NF_NETDEV_INGRESS)
		b.BigUint32(nftables.NFTA_FLOWTABLE_PRIORITY, uint32(*nftables.FlowtablePriorityFilter))
		b.Nest(nftables.NFTA_FLOWTABLE_DEVS)
		for _, name := range some {
			b.String(nftables.NFTA_DEVICE_NAME, name)
		}
		b.End()
		b.End()
	}
}
