package clustercheck

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// Baseline says which configuration of kube-proxy the Services are compared under. The zero value stands for the
// configuration in kube-proxy's ConfigMap.
type Baseline struct{ file, mode string }

// AddFlags adds --config and --proxy-mode, which set b.
func (b *Baseline) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&b.file, "config", "", "Read the KubeProxyConfiguration from `FILE` instead of kube-proxy's ConfigMap. The kubeconfig that the file names is not used.")
	flags.StringVar(&b.mode, "proxy-mode", "", "Compare with kube-proxy's defaults in this `MODE`: ipvs, iptables or nftables. Use it if kube-proxy has no configuration file.")
}

// Config returns the configuration. If no flag was given, it calls open to reach the cluster, and also returns a finding
// on the ConfigMap. If there is no ConfigMap to read, that finding is a warning and the configuration is the default.
func (b Baseline) Config(ctx context.Context, open func(*config.Config) (*source.API, error)) (*config.Config, []Finding, error) {
	if b.file != "" && b.mode != "" {
		return nil, nil, fmt.Errorf("%w: --proxy-mode cannot be combined with --config, whose file names the mode", config.ErrUsage)
	}
	cfg, err := config.Parse([]string{"--config=" + b.file, "--proxy-mode=" + b.mode})
	if err != nil || b != (Baseline{}) {
		return cfg, nil, err
	}
	api, err := open(cfg)
	if err != nil {
		return nil, nil, err
	}
	defer api.Close()
	origin, content, err := api.ProxyConfig(ctx)
	if errors.Is(err, source.ErrNoProxyConfig) {
		text := fmt.Sprintf("%v; comparing with kube-proxy's default mode, %s; to compare with another mode, pass --config or --proxy-mode", err, cfg.Mode)
		return cfg, []Finding{{MarkWarn, "config", text}}, nil
	} else if err != nil {
		return nil, nil, err
	}
	// The DaemonSet's flag overrides any name in the file.
	cfg, err = config.ParseContent(origin, content, "--hostname-override="+cfg.NodeName)
	return cfg, []Finding{{MarkOK, "config", origin}}, err
}
