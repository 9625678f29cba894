package node

import (
	"cmp"
	"errors"
	"net/netip"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/nft"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/direct"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/feature"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/nodeselector"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/offload"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/perpacket"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/ping"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/pools"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/prober"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/rejected"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/takeover"
)

// This file is the list of features. A new feature gets a line in featuresWith.

// Features returns the features for one Proxier, in the order in which its sync loop calls them. They write nothing until
// that Proxier runs.
func (k *Kernel) Features(store *cluster.Store, withIPv6 bool) []feature.Feature {
	fromKubeProxy := takeover.New(takeover.Kernel{
		KubeProxy:  k.Predecessor(),
		FelixRules: func() (takeover.FelixRules, error) { return takeover.ReadFelixRules(k.Rules.Kernel()) },
		Device:     k.Device,
	})
	return k.featuresWith(fromKubeProxy, store, withIPv6)
}

// dryFeatures is Features for a dry run, which shows the kernel as it is to be once the proxy has taken the node over from
// kube-proxy.
func (k *Kernel) dryFeatures(store *cluster.Store, withIPv6 bool) []feature.Feature {
	return k.featuresWith(takeover.Finished{}, store, withIPv6)
}

func (k *Kernel) featuresWith(fromKubeProxy feature.Feature, store *cluster.Store, withIPv6 bool) []feature.Feature {
	return []feature.Feature{
		fromKubeProxy,
		direct.New(k.Direct(), k.Config.DirectForwarding, withIPv6),
		outlier.New(outlier.Options{
			Store: store, Traffic: k.outlierTraffic(), Dial: outlier.DialTCP,
			NodeName: k.Config.NodeName, AllServices: k.Config.OutlierDetection, HealthzPort: k.Config.HealthzAddress.Port(),
		}),
		rejected.New(k.Rules),
		pools.New(k.Rules, store, withIPv6),
		nodeselector.New(k.Rules, withIPv6),
		ping.New(k.Rules, withIPv6),
		perpacket.New(k.Rules, k.perPacketTable, withIPv6),
		offload.New(k.Rules, offload.NewTable(k.Rules.Kernel()), withIPv6),
	}
}

// cleanUpFeatures removes the features' devices and tables.
func (k *Kernel) cleanUpFeatures() error {
	var errs []error
	for _, f := range k.Features(nil, true) {
		err := f.CleanUp()
		if err != nil && k.LacksNFTables() {
			err = unlessAbsent(err)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Predecessor returns a handle on kube-proxy's rules, whether or not there are any.
func (k *Kernel) Predecessor() proxier.Predecessor { return takeover.KubeProxy{Rules: k.Rules} }

func (k *Kernel) outlierTraffic() outlier.NFTables { return outlier.NFTables{Rules: k.Rules} }

func (k *Kernel) perPacketTable(f nft.Family) feature.Device {
	return perpacket.Table{Kernel: k.Rules.Kernel(), Family: f}
}

// Direct returns the parts of the kernel that direct server return uses.
func (k *Kernel) Direct() direct.Host {
	return direct.Host{Config: k.Config, Rules: k.Rules, Sysctls: k.Settings.Sysctls}
}

// NewProber returns a prober of this node. addrs returns the addresses of the node's devices.
func (k *Kernel) NewProber(addrs func() []netip.Addr, log *zap.Logger) *prober.Prober {
	return prober.New(prober.Kernel{
		Addrs:          addrs,
		Listeners:      host.Listeners,
		SourcePorts:    k.Ports.SourcePorts,
		CheckScheduler: k.IPVS.CheckScheduler,
		CheckTunnel:    k.Direct().Check,
		CheckDraws:     k.Rules.CheckDraws,
		CheckOffload:   offload.Check,
	}, log)
}

// restoreNAT makes the real servers of our virtual servers forward by NAT.
func (k *Kernel) restoreNAT() error {
	_, keys, err := k.ourVirtualServers()
	return cmp.Or(err, direct.RestoreNAT(k.IPVS, keys))
}

// loadForwardingModules loads the tunnel's modules, but only if the operator has passed --direct-forwarding. The tunnel's
// driver adds a device to every network namespace (ip_tunnel_init_net in net/ipv4/ip_tunnel.c).
func loadForwardingModules(k *Kernel, log *zap.Logger) {
	if !k.Config.DirectForwardingGiven || k.Config.DirectForwarding == config.DirectOff {
		return
	}
	err := k.Direct().Check(false)
	if k.CheckIPv6() == nil {
		err = errors.Join(err, k.Direct().Check(true))
	}
	if err != nil {
		log.Warn("The proxy will run without a feature", zap.String("feature", "direct return"), zap.Error(err))
	}
}
