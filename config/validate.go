package config

import (
	"math"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/kube-proxy/config/v1alpha1"
)

// resolve validates in and stores its typed values in cfg, which already holds
// the flags that have no field in a file.
func resolve(cfg *Config, in settings, r *report) {
	resolveMode(cfg, in.Mode, r)
	validateFlagOnly(cfg, r)
	resolveGates(cfg, in.FeatureGates, r)
	resolveProcess(cfg, in, r)
	resolveAddresses(cfg, in, r)
	resolveNodePorts(cfg, in, r)
	resolveIPVS(cfg, in.IPVS, r)
	keepModeBehaviour(cfg, in)
	resolveMasquerade(cfg, in, r)
	cfg.DetectLocal = resolveDetectLocal(in, r)
	cfg.Conntrack = resolveConntrack(in.Conntrack, r)
}

func resolveProcess(cfg *Config, in settings, r *report) {
	var err error
	if cfg.NodeName, err = nodeName(in.HostnameOverride); err != nil {
		r.fault("hostnameOverride", "%v", err)
	}
	client := in.ClientConnection
	cfg.Client.Kubeconfig = client.Kubeconfig
	cfg.Client.ContentType = client.ContentType
	cfg.Client.AcceptContentTypes = client.AcceptContentTypes
	cfg.Client.QPS = client.QPS
	if qps := float64(client.QPS); math.IsNaN(qps) || math.IsInf(qps, 0) {
		r.fault("clientConnection.qps", "%v is not a finite number", qps)
	}
	cfg.Client.Burst = r.count("clientConnection.burst", client.Burst)

	cfg.BindHardFail = in.BindAddressHardFail
	cfg.Profiling = in.EnableProfiling
	cfg.OOMScoreAdj = r.within("oomScoreAdj", *in.OOMScoreAdj, -1000, 1000)

	format := in.Logging.Format
	if format != formatText && format != formatJSON {
		r.fault("logging.format", "%q is neither %q nor %q", format, formatText, formatJSON)
	}
	cfg.Logging = Logging{Verbosity: int(min(in.Logging.Verbosity, math.MaxInt32)), JSON: format == formatJSON}
}

func resolveAddresses(cfg *Config, in settings, r *report) {
	var ok bool
	if cfg.BindAddress, ok = parseAddr(in.BindAddress); !ok {
		r.fault("bindAddress", "%q is not an IP address", in.BindAddress)
	}
	everywhere := netip.IPv4Unspecified()
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if cfg.BindAddress.Is6() {
		everywhere = netip.IPv6Unspecified()
		loopback = netip.IPv6Loopback()
	}
	cfg.HealthzAddress = r.listenAddress("healthzBindAddress", in.HealthzBindAddress, netip.AddrPortFrom(everywhere, in.healthzPort))
	cfg.MetricsAddress = r.listenAddress("metricsBindAddress", in.MetricsBindAddress, netip.AddrPortFrom(loopback, in.metricsPort))
}

// resolveScrapeAddress sets cfg.ScrapeAddress from the text of --metrics-scrape-address. The field stays zero
// if metricsBindAddress already includes the address, because a second listener could not bind there.
func resolveScrapeAddress(cfg *Config, text string, r *report) {
	if text == "" {
		return
	}
	address := r.listenAddress("--metrics-scrape-address", text, netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, 1}), defaultMetricsPort))
	switch metrics := cfg.MetricsAddress; {
	case address.Port() != metrics.Port():
		cfg.ScrapeAddress = address
	case address == metrics || metrics.Addr().IsUnspecified():
	case address.Addr().IsUnspecified():
		r.fault("--metrics-scrape-address", "%v includes metricsBindAddress, %v; give one address or another port", address, metrics)
	default:
		cfg.ScrapeAddress = address
	}
	if cfg.ScrapeAddress.IsValid() && !cfg.WatchNodes && cfg.Manifests == "" {
		r.warn("--metrics-scrape-address refuses the other nodes, because --watch-nodes is false; it also refuses pods whose traffic is masqueraded to those nodes' addresses")
	}
}

func resolveIPVS(cfg *Config, in v1alpha1.KubeProxyIPVSConfiguration, r *report) {
	cfg.SyncPeriod = r.notNegative("ipvs.syncPeriod", in.SyncPeriod.Duration)
	cfg.MinSyncPeriod = r.notNegative("ipvs.minSyncPeriod", in.MinSyncPeriod.Duration)
	if cfg.SyncPeriod > 0 && cfg.MinSyncPeriod > cfg.SyncPeriod {
		r.fault("ipvs.minSyncPeriod", "%v is longer than ipvs.syncPeriod, %v", cfg.MinSyncPeriod, cfg.SyncPeriod)
	}
	cfg.Scheduler = in.Scheduler
	if !slices.Contains(schedulers, in.Scheduler) {
		r.fault("ipvs.scheduler", "%q is not one of %s", in.Scheduler, strings.Join(schedulers, ", "))
	}
	cfg.ExcludeCIDRs = r.prefixes("ipvs.excludeCIDRs", in.ExcludeCIDRs)
	cfg.StrictARP = in.StrictARP
	cfg.TCPTimeout = r.kernelTimeout("ipvs.tcpTimeout", in.TCPTimeout.Duration)
	cfg.TCPFinTimeout = r.kernelTimeout("ipvs.tcpFinTimeout", in.TCPFinTimeout.Duration)
	cfg.UDPTimeout = r.kernelTimeout("ipvs.udpTimeout", in.UDPTimeout.Duration)
}

func resolveDetectLocal(in settings, r *report) DetectLocal {
	cidrs := r.prefixes("clusterCIDR", strings.Split(in.ClusterCIDR, ","))
	if len(cidrs) > 2 || len(cidrs) == 2 && cidrs[0].Addr().Is4() == cidrs[1].Addr().Is4() {
		r.fault("clusterCIDR", "%q has more than one range of an IP family", in.ClusterCIDR)
	}
	local := DetectLocal{Mode: DetectLocalMode(in.DetectLocalMode)}
	switch local.Mode {
	case ClusterCIDR:
		local.ClusterCIDRs = cidrs
	case NodeCIDR:
	case BridgeInterface:
		local.Interface = r.interfaceName("detectLocal.bridgeInterface", in.DetectLocal.BridgeInterface, local.Mode)
	case InterfaceNamePrefix:
		local.Interface = r.interfaceName("detectLocal.interfaceNamePrefix", in.DetectLocal.InterfaceNamePrefix, local.Mode)
	default:
		r.fault("detectLocalMode", "%q is not one of %s, %s, %s, %s", local.Mode, ClusterCIDR, NodeCIDR, BridgeInterface, InterfaceNamePrefix)
	}
	return local
}

func resolveConntrack(in v1alpha1.KubeProxyConntrackConfiguration, r *report) Conntrack {
	return Conntrack{
		MaxPerCore:     r.count("conntrack.maxPerCore", *in.MaxPerCore),
		Min:            r.count("conntrack.min", *in.Min),
		TCPEstablished: r.kernelTimeout("conntrack.tcpEstablishedTimeout", in.TCPEstablishedTimeout.Duration),
		TCPCloseWait:   r.kernelTimeout("conntrack.tcpCloseWaitTimeout", in.TCPCloseWaitTimeout.Duration),
		UDP:            r.kernelTimeout("conntrack.udpTimeout", in.UDPTimeout.Duration),
		UDPStream:      r.kernelTimeout("conntrack.udpStreamTimeout", in.UDPStreamTimeout.Duration),
		TCPBeLiberal:   in.TCPBeLiberal,
	}
}
