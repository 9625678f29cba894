package dump

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// showRejections prints the clients whose packets this node has lately refused or dropped.
func (c *command) showRejections(ctx context.Context, out io.Writer) error {
	n, err := c.readNames()
	if err != nil {
		return err
	}
	if len(n.selected) == 0 && c.filter.name != "" && !c.watch {
		return fmt.Errorf("%w among the Services", ErrNoMatch)
	}
	found, err := c.readRejections(ctx, n)
	if err != nil {
		return err
	}
	if c.format == formatJSON {
		return writeDocument(out, found)
	}
	c.writeRejections(out, found)
	return nil
}

// readRejections returns the recent rejections that the filter admits, the newest first.
func (c *command) readRejections(ctx context.Context, n *names) (output.Rejections, error) {
	clients, full, err := c.kernel.RejectedClients()
	if err != nil {
		return output.Rejections{}, err
	}
	destinationOf := n.destinations()
	clients = slices.DeleteFunc(clients, func(r netfilter.RejectedClient) bool {
		byClient := c.filter.namespace == "" && c.filter.addr.IsValid() && c.filter.addr.Addr() == r.Client
		return !c.filter.admits(destinationOf(r.Destination)) && !byClient
	})
	slices.SortFunc(clients, func(a, b netfilter.RejectedClient) int {
		return cmp.Or(cmp.Compare(a.Age, b.Age), a.Client.Compare(b.Client), a.Destination.Addr.Compare(b.Destination.Addr))
	})
	addrs := make([]netip.Addr, len(clients))
	for i, r := range clients {
		addrs[i] = r.Client
	}
	pods := c.findPods(ctx, addrs)

	now := time.Now().UTC()
	found := output.Rejections{View: c.freshness(), Rejections: make([]output.Rejection, len(clients)), Full: full}
	for i, r := range clients {
		rejection := output.Rejection{
			Client: r.Client, ClientPod: pods[r.Client], Protocol: r.Destination.Protocol.String(), Frontend: r.Destination.Addr,
			Reason: r.Reason.String(), Packets: r.Packets, Last: now.Add(-r.Age).Truncate(time.Millisecond),
		}
		if owner := destinationOf(r.Destination).owner; owner != nil {
			rejection.Namespace = owner.Name.Namespace
			rejection.Name = owner.Name.Name
		}
		if frontend := n.winners[r.Destination].Frontend; frontend != nil {
			rejection.PortRanges = explain.Ranges(frontend.Ranges)
		}
		found.Rejections[i] = rejection
	}
	return found, nil
}

// destinations returns a function that names the Service of a rejected packet's destination, as the metrics do.
// A port that no Service declares belongs to the Service with the best claim on its address.
func (n *names) destinations() func(ipvs.Key) object {
	owners := plan.OwnersOfAddresses(func(yield func(plan.Claim) bool) {
		for _, winner := range n.winners {
			if !yield(winner.Claim) {
				return
			}
		}
	})
	return func(key ipvs.Key) object {
		owner := n.winners[key].service
		if best, found := owners[key.Addr.Addr()]; owner == nil && found {
			owner = n.winners[best.Frontend.Key].service
		}
		return object{key.Addr, owner}
	}
}

func (c *command) writeRejections(out io.Writer, found output.Rejections) {
	c.writeWarning(out)
	var g grid
	g.add(bold, "CLIENT", "CLIENT POD", "FRONTEND", "SERVICE", "REASON", "PACKETS", "LAST")
	for _, r := range found.Rejections {
		pod := r.ClientPod
		if r.Client == r.Frontend.Addr() { // the node connects to a Service's address from that same address
			pod = "(this node)"
		}
		service := "-"
		if r.Name != "" {
			service = r.Namespace + "/" + r.Name
		}
		g.add(plain, r.Client.String(), orDash(pod), explain.Destination(r), service, r.Reason,
			strconv.FormatUint(r.Packets, 10), explain.Age(r.Last).String()+" ago")
	}
	if len(found.Rejections) > 0 {
		g.write(out, c.screen.colour)
	} else {
		writeLine(out, fmt.Sprintf("This node has rejected no matching packet in the last %.0f minutes.", netfilter.ClientsLast.Minutes()))
	}
	if found.Full {
		writeLine(out, "The kernel's list of clients is full, so some clients are missing. The metrics still count their packets.")
	}
	c.writeGaps(out)
}
