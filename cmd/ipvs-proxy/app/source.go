package app

import (
	"io"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

func newSource(cfg *config.Config, log *zap.Logger, skipped bool) (source.Source, error) {
	ignore := source.Ignore{ExternalIPs: cfg.IgnoreExternalIPs, NodeHints: cfg.IgnoreNodeHints}
	if cfg.Manifests != "" {
		return source.NewManifests(source.ManifestsConfig{Dir: cfg.Manifests, NodeName: cfg.NodeName, Ignore: ignore, Log: log})
	}
	return source.NewAPI(source.APIConfig{
		Kubeconfig:         cfg.Client.Kubeconfig,
		Master:             cfg.Client.Master,
		ContentType:        cfg.Client.ContentType,
		AcceptContentTypes: cfg.Client.AcceptContentTypes,
		QPS:                cfg.Client.QPS,
		Burst:              cfg.Client.Burst,
		NodeName:           cfg.NodeName,
		WatchPeers:         cfg.WatchNodes,
		AlwaysPeers:        cfg.OutlierDetection || cfg.ScrapeAddress.IsValid(),
		Skipped:            skipped,
		Ignore:             ignore,
		LocalFault:         host.ConntrackFull,
		UserAgent:          "ipvs-proxy/" + versionString(),
		Log:                log,
	})
}

// quietSource is for the commands that report on the cluster: it logs nothing, and leaves out no Service.
func quietSource(cfg *config.Config) (source.Source, error) {
	return newSource(cfg, logging.New(io.Discard, 0, false), true)
}
