package dump

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
)

// configure gives the proxy's configuration. Unless the flags name a file or a
// folder of their own, they only add to those that the proxy has on this node.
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
	// Among the running process's flags, an action does not concern the dump.
	case slices.ContainsFunc(flags, func(flag proxyFlag) bool { return "--"+flag.name == cfg.Action() }):
		return nil, fmt.Errorf("%w: ipvsctl-dump cannot be combined with %s", config.ErrUsage, cfg.Action())
	case kubeconfig != "":
		// To the proxy, --config overrides it. But the file's path may exist only in the pod.
		cfg.Client.Kubeconfig = kubeconfig
	}
	return cfg, nil
}

func hasFlag(flags []proxyFlag, name string) bool {
	return slices.ContainsFunc(flags, func(flag proxyFlag) bool { return flag.name == name })
}
