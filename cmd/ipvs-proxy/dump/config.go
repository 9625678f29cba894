package dump

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
)

// configure returns the proxy's configuration. If flags has --config or --manifests, flags alone count. Otherwise
// flags are added to the command line that the proxy has on this node.
func configure(flags []proxyFlag, proxyArgs func() host.CommandLine) (*config.Config, error) {
	var args []string
	var kubeconfig string
	for _, flag := range flags {
		args = append(args, "--"+flag.name+"="+flag.value)
		if flag.name == "kubeconfig" && flag.value != "" {
			kubeconfig, _ = filepath.Abs(flag.value) // fails only if the working folder is gone
		}
	}
	var base host.CommandLine
	if !hasFlag(flags, "config") && !hasFlag(flags, "manifests") {
		base = proxyArgs()
	}
	cfg, err := base.Parse(args...)
	switch {
	case err != nil:
		return nil, err
	// Refuse an action such as --cleanup only if the dump itself was given it, and not the running process.
	case slices.ContainsFunc(flags, func(flag proxyFlag) bool { return "--"+flag.name == cfg.Action() }):
		return nil, fmt.Errorf("%w: ipvsctl-dump cannot be combined with %s", config.ErrUsage, cfg.Action())
	case kubeconfig != "":
		// For the proxy, the configuration file overrides --kubeconfig. For the dump the flag wins, because the path in
		// the file may exist only in the pod.
		cfg.Client.Kubeconfig = kubeconfig
	}
	return cfg, nil
}

func hasFlag(flags []proxyFlag, name string) bool {
	return slices.ContainsFunc(flags, func(flag proxyFlag) bool { return flag.name == name })
}
