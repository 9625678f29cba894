package dump

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// rowsPerPage is how many connections are aligned and printed together, which bounds the memory.
const rowsPerPage = 1000

func (c *command) showConnections(ctx context.Context, out io.Writer) error {
	n, err := c.readNames()
	if err != nil {
		return err
	}
	if len(n.selected) == 0 && c.filter.hasTarget() && c.filter.namespace != "" {
		return fmt.Errorf("%w among the Services", ErrNoMatch)
	}
	view := c.freshness()
	var g grid
	if c.format != formatJSON {
		c.writeWarning(out)
		g.add(bold, "CLIENT", "VIRTUAL SERVER", "SERVICE", "REAL SERVER", "POD", "STATE", "AGE", "EXPIRES")
	}
	err = c.kernel.Connections(func(entry ipvs.Connection) error {
		winner, err := c.claimOf(n, entry)
		if err != nil {
			return err
		}
		owner := cmp.Or(winner.service, n.byAddr[entry.Key.Addr.Addr()])
		pod := winner.endpointAt(entry.Real).Pod
		entry.Key = askedFor(winner, entry.Key)
		if !c.filter.admitsConnection(entry, owner, pod) {
			return ctx.Err()
		}
		found, err := c.describeConnection(entry, winner, pod)
		if err != nil {
			return err
		}
		if c.format == formatJSON {
			found.View = view
			line, err := json.Marshal(found)
			writeLine(out, string(line))
			return cmp.Or(err, ctx.Err())
		}
		g.add(plain, connectionCells(found)...)
		if len(g.rows) == rowsPerPage {
			g.write(out, c.screen.colour)
			g.rows = g.rows[:0]
		}
		return ctx.Err()
	})
	g.write(out, c.screen.colour)
	if c.format != formatJSON {
		c.writeGaps(out)
	}
	return err
}

// claimOf returns the frontend of a connection, or the zero claim. A translated target port may also be another frontend's
// port or target port. Conntrack then knows which port the client asked for.
func (c *command) claimOf(n *names, entry ipvs.Connection) (claim, error) {
	claims := append(n.claimsAt(entry.Key), n.byTargetPort[entry.Key]...)
	if len(claims) == 0 {
		return claim{}, nil
	}
	for _, other := range claims[1:] {
		start, err := c.kernel.FlowStart(uint8(entry.Key.Protocol), entry.Client, askedFor(other, entry.Key).Addr)
		if err != nil || !start.IsZero() {
			return other, err
		}
	}
	return claims[0], nil
}

// askedFor undoes the translation of a frontend's port in the key that IPVS has for a connection.
func askedFor(winner claim, seen ipvs.Key) ipvs.Key {
	if winner.Frontend != nil && winner.Frontend.TargetPort != 0 {
		return winner.Frontend.Key
	}
	return seen
}

func (f filter) admitsConnection(entry ipvs.Connection, owner *service, pod string) bool {
	return (f.namespace == "" || owner != nil && f.admitsName(owner.Name)) && (f.pod == "" || f.pod == pod) &&
		(f.admitsAddr(entry.Key.Addr) || f.admitsAddr(entry.Real) || f.admitsAddr(entry.Client))
}

func (c *command) describeConnection(entry ipvs.Connection, winner claim, pod string) (found output.Connection, err error) {
	found = output.Connection{
		Protocol: entry.Key.Protocol.String(), Client: entry.Client, VirtualServer: entry.Key.Addr, RealServer: entry.Real,
		Service: winner.toJSON(), Pod: pod, State: entry.State, ExpiresIn: int(entry.Expires.Seconds()),
	}
	found.Since, err = c.kernel.FlowStart(uint8(entry.Key.Protocol), entry.Client, entry.Key.Addr)
	if err == nil && found.Since.IsZero() && entry.Real.Addr().Is6() == entry.Client.Addr().Is6() {
		// DNAT may have redirected the flow to this virtual server. Conntrack then knows the flow by the address that the client
		// first asked for, which IPVS does not know. So look the flow up in its reply direction.
		found.Since, err = c.kernel.FlowStart(uint8(entry.Key.Protocol), entry.Real, entry.Client)
	}
	found.Since = found.Since.UTC()
	return found, err
}

func connectionCells(c output.Connection) []string {
	service := "-"
	since := "-"
	if c.Service != nil {
		service = c.Service.Namespace + "/" + c.Service.Name
	}
	if !c.Since.IsZero() {
		since = explain.Age(c.Since).String()
	}
	return []string{
		c.Client.String(), c.Protocol + " " + c.VirtualServer.String(), service, c.RealServer.String(), orDash(c.Pod),
		c.State, since, (time.Duration(c.ExpiresIn) * time.Second).String(),
	}
}
