package node

import (
	"io"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// NewSource returns the proxy's source of cluster objects: a folder of manifests, or else the API server.
// version goes into the user agent. With skipped set, the source also keeps the Services that the proxy skips.
func NewSource(cfg *config.Config, version string, log *zap.Logger, skipped bool) (source.Source, error) {
	api := apiConfig(cfg, version, log)
	if cfg.Manifests != "" {
		return source.NewManifests(source.ManifestsConfig{Dir: cfg.Manifests, NodeName: cfg.NodeName, Ignore: api.Ignore, Log: log})
	}
	api.Kubeconfig = cfg.Client.Kubeconfig
	api.Master = cfg.Client.Master
	api.ContentType = cfg.Client.ContentType
	api.AcceptContentTypes = cfg.Client.AcceptContentTypes
	api.QPS = cfg.Client.QPS
	api.Burst = cfg.Client.Burst
	api.WatchPeers = cfg.WatchNodes
	api.AlwaysPeers = cfg.OutlierDetection || cfg.ScrapeAddress.IsValid()
	api.Skipped = skipped
	api.LocalFault = host.ConntrackFull
	return source.NewAPI(api)
}

// QuietSource is NewSource for the commands that report on the cluster: it logs nothing, and leaves out no Service.
func QuietSource(cfg *config.Config, version string) (source.Source, error) {
	return NewSource(cfg, version, quietLog(), true)
}

// OperatorSource reads the cluster as a proxy with cfg would, but with the operator's kubeconfig. It logs nothing.
func OperatorSource(cfg *config.Config, version string, kubectl *source.Kubectl) (*source.API, error) {
	api := apiConfig(cfg, version, quietLog())
	api.Kubectl = kubectl
	api.QPS = -1 // no limit: a check sends few requests, most of them one after another
	api.WatchPeers = true
	return source.NewAPI(api)
}

// apiConfig returns the options that the proxy's source and the operator's source share.
func apiConfig(cfg *config.Config, version string, log *zap.Logger) source.APIConfig {
	return source.APIConfig{
		NodeName:  cfg.NodeName,
		Ignore:    source.Ignore{ExternalIPs: cfg.IgnoreExternalIPs, NodeHints: cfg.IgnoreNodeHints},
		UserAgent: "ipvs-proxy/" + version,
		Log:       log,
	}
}

// quietLog discards all lines, also those that client-go would print through klog.
func quietLog() *zap.Logger { return logging.New(io.Discard, 0, false) }
