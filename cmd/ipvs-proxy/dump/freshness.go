package dump

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// This file says how old the dump's facts about the cluster are.

func (c *command) freshness() output.Freshness {
	switch {
	case c.status != nil:
		return c.status.View
	case c.proxyView != nil && c.noProxyView != nil: // --watch keeps the last view while the proxy does not answer
		return output.NewFreshness(output.SourceProxy, c.proxyView.age+time.Since(c.proxyView.received))
	case c.proxyView != nil:
		return output.NewFreshness(output.SourceProxy, c.proxyView.age)
	case c.store != nil:
		return output.NewFreshness(output.SourceCluster, c.store.Age())
	default:
		return output.NewFreshness(output.SourceNone, 0)
	}
}

// writeWarning starts a text. It prints nothing unless the view is stale.
func (c *command) writeWarning(out io.Writer) {
	if warning := c.freshness().Warning(); warning != "" {
		var g grid
		g.add(red, warning)
		g.write(out, c.screen.colour)
		writeLine(out, "")
	}
}

// writeAge ends a text with the age of the view, if there is a view.
func (c *command) writeAge(out io.Writer) {
	switch view := c.freshness(); {
	case view.Source == output.SourceNone:
	case view.AgeSeconds == 0:
		writeLine(out, "The view of the cluster is current (0s old).")
	default:
		writeLine(out, fmt.Sprintf("The view of the cluster is %v old.", view.Age()))
	}
}

// explainNoMatch adds the view's age to ErrNoMatch, since an old view lacks what was created meanwhile. It returns other
// errors as they are.
func (c *command) explainNoMatch(err error) error {
	if view := c.freshness(); errors.Is(err, ErrNoMatch) && view.AgeSeconds > 0 {
		return fmt.Errorf("%w; but the view may be stale: this node has had no contact with the API server for %v", err, view.Age())
	}
	return err
}
