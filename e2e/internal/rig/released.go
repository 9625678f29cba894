package rig

import (
	"flag"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
)

var releasePaths = func() map[fetch.Release]*string {
	paths := map[fetch.Release]*string{}
	for _, release := range fetch.Releases {
		paths[release] = flag.String("proxy-"+release.Version, "", "that release of ipvs-proxy, to upgrade from")
	}
	return paths
}()

// Release runs one of fetch.Releases.
func Release(release fetch.Release) Option { return Program(*releasePaths[release]) }

// Released runs the latest release of ipvs-proxy.
func Released() Option { return Release(fetch.LatestRelease()) }
