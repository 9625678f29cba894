package dump

import (
	"context"
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// findCluster takes the running proxy's view if it can, and else reads the cluster itself.
func (c *command) findCluster(ctx context.Context, flags []proxyFlag, in Inputs) (err error) {
	c.proxy = proxyClient{dir: in.SocketDir, version: in.Version, flags: flags}
	if len(flags) > 0 {
		if c.config, err = configure(flags, in.ProxyArgs); err != nil {
			return err
		}
		c.proxy.want = settingsOf(c.config)
	}
	needsNames := c.format != formatIPVSAdm || c.filter.namespace != ""
	// --diff must not take the proxy's word: a proxy that has lost the API server is in step with its own view.
	if needsNames && !c.diff {
		c.askProxy(ctx)
	}
	// The proxy does not watch all the Services that it skips.
	maybeSkipped := c.explain && c.filter.name != "" && c.proxyView != nil && len(c.proxyView.services) == 0
	switch {
	case c.config != nil:
	case c.proxyView != nil && !maybeSkipped: // its file may hold an edit that it has refused
		c.config, err = config.Parse(nil)
	default:
		c.config, err = configure(nil, in.ProxyArgs)
	}
	if err == nil && needsNames && (c.proxyView == nil || maybeSkipped) {
		c.store, c.noCluster = in.Follow(ctx, c.config)
		if c.store != nil {
			c.proxyView = nil
			c.askEjections(ctx)
		}
	}
	return err
}

// askProxy keeps the last view if there is no new one.
func (c *command) askProxy(ctx context.Context) {
	view, err := c.proxy.ask(ctx, c.filter)
	c.noProxyView = err
	if err == nil {
		c.proxyView = view
	} else if errors.Is(err, errNoProxy) && c.proxyView == nil {
		c.noProxyView = nil
	}
}
