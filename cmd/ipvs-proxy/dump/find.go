package dump

import (
	"context"
	"errors"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// findCluster decides where the Kubernetes names come from, and sets c.config. It uses the running proxy's view of the
// cluster if it can, and otherwise lists the cluster into c.store. For -o ipvsadm without a namespace it does neither, since
// no names are needed.
func (c *command) findCluster(ctx context.Context, flags []proxyFlag, in Inputs) (err error) {
	c.proxy = proxyClient{dir: in.SocketDir, version: in.Version, flags: flags}
	if len(flags) > 0 {
		if c.config, err = configure(flags, in.ProxyArgs); err != nil {
			return err
		}
		c.proxy.want = settingsOf(c.config)
	}
	needsNames := c.format != formatIPVSAdm || c.filter.namespace != ""
	// --diff always lists the cluster: a proxy that has lost the API server is still in step with its own view.
	if needsNames && !c.diff {
		c.askProxy(ctx)
	}
	// The proxy does not watch all the Services that it skips. To explain a Service that the view lacks, list the
	// cluster. Do not if the proxy is out of contact: that may be why it lacks the Service, and a plan would hide the fault.
	maybeSkipped := c.explain && c.filter.name != "" && c.proxyView != nil && len(c.proxyView.services) == 0 && c.freshness().AgeSeconds == 0
	switch {
	case c.config != nil:
	case c.proxyView != nil && !maybeSkipped: // do not read the proxy's file, which may hold an edit that the proxy has refused
		c.config, err = config.Parse(nil)
	default:
		c.config, err = configure(nil, in.ProxyArgs)
	}
	if err == nil && needsNames && (c.proxyView == nil || maybeSkipped) {
		c.store, c.noCluster = in.Follow(ctx, c.config)
		if c.store != nil {
			c.proxyView = nil
			if c.noProxyView == nil { // a proxy that has just failed to answer would make us wait as long again
				c.askEjections(ctx)
			}
		}
	}
	return err
}

// askProxy gets a new view from the running proxy. If that fails, the previous view stays.
func (c *command) askProxy(ctx context.Context) {
	view, err := c.proxy.ask(ctx, c.filter)
	c.noProxyView = err
	if err == nil {
		c.proxyView = view
	} else if errors.Is(err, errNoProxy) && c.proxyView == nil {
		c.noProxyView = nil
	}
}
