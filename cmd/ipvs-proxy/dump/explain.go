package dump

import (
	"context"
	"fmt"
	"io"
	"net/netip"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file gathers the facts for --explain. Package explain puts them into words.

func (c *command) showExplanations(ctx context.Context, out io.Writer) error {
	n, err := c.readNames()
	if err != nil {
		return err
	}
	if len(n.selected) == 0 {
		return fmt.Errorf("%w among the Services", ErrNoMatch)
	}
	rejected, noRejections := c.readRejections(ctx, n)
	// common is the part of the input that all Services share.
	common := explain.Input{Node: n.node, From: c.from, View: c.freshness(), Rejections: rejected.Rejections}
	for i, s := range n.selected {
		in, err := c.addService(common, s)
		if err != nil {
			return err
		}
		explanation := explain.Explain(in)
		if c.noProxyView != nil {
			explanation.Unseen = append(explanation.Unseen, "The running proxy's current state. The proxy did not send its view of the cluster: "+c.noProxyView.Error()+".")
		}
		if noRejections != nil {
			explanation.Unseen = append(explanation.Unseen, "The recent rejections: "+noRejections.Error()+".")
		}
		if c.format == formatJSON {
			if err := writeDocument(out, explanation); err != nil {
				return err
			}
			continue
		}
		if i == 0 {
			c.writeWarning(out)
		}
		explain.Write(out, explanation)
		writeLine(out, "")
	}
	if c.format != formatJSON {
		c.writeAge(out)
	}
	return nil
}

// addService returns in, with what the view and the kernel hold of one Service.
func (c *command) addService(in explain.Input, s *service) (_ explain.Input, err error) {
	in.Service = s.Service
	in.Slices = s.view.Slices
	in.Plan = s.plan
	in.LostTo = s.view.LostTo
	in.Ejections = s.view.Ejections
	in.Suspects = s.view.Suspects
	in.FailedWrite = s.failedWrite()
	in.Period = func(f *plan.Frontend, addr netip.AddrPort) string {
		if past := s.pastOf(f, addr); !past.since.IsZero() {
			return past.period()
		}
		return ""
	}
	in.RealServers = map[ipvs.Key][]ipvs.RealServer{}
	for f := range s.plan.VirtualServers {
		key := f.Key
		if _, lost := s.view.LostTo[key]; lost {
			continue
		}
		if in.RealServers[key], err = c.kernel.RealServers(key); err != nil {
			return in, err
		}
	}
	return in, nil
}

// failedWrite returns the Service's latest failed write, or nil.
func (s *service) failedWrite() *output.FailedWrite {
	if s.view.FailedWrite == nil {
		return nil
	}
	return new(failedWriteOf(s.view.FailedWrite))
}
