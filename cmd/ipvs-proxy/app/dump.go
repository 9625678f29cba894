package app

import (
	"context"
	"net/netip"
	"os"
	"sync"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/dump"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
)

// Dump runs ipvsctl-dump with the arguments that follow its name.
func Dump(ctx context.Context, args []string) error {
	host.LowerPriority() // it shares the CPU of the proxy's pod
	return dump.Run(ctx, args, os.Stdout, dump.Inputs{
		SocketDir: socketDir, Version: versionString(), ProxyArgs: host.ProxyArgs, OpenKernel: openForDump, Follow: follow,
	})
}

const socketDir = "/run/ipvs-proxy"

// serveDump lets the dump ask the running proxy, until ctx ends.
func serveDump(ctx context.Context, cfg *config.Config, store *cluster.Store, engine *proxier.Proxier, log *zap.Logger) {
	server := dump.Server{Version: versionString(), Config: cfg, Store: store, Proxier: engine}
	if err := server.Serve(ctx, socketDir); err != nil {
		log.Warn("ipvsctl-dump will have to list the cluster itself; give the proxy a writable "+socketDir, zap.Error(err))
	}
}

func follow(ctx context.Context, cfg *config.Config) (*cluster.Store, error) {
	from, err := quietSource(cfg)
	if err != nil {
		return nil, err
	}
	return source.Follow(ctx, from)
}

func openForDump(cfg *config.Config) (dump.Kernel, func(), error) {
	k, err := openKernel(cfg)
	if err != nil {
		return dump.Kernel{}, nil, err
	}
	return dump.Kernel{
		VirtualServers:    k.IPVS.VirtualServers,
		VirtualServer:     k.IPVS.VirtualServer,
		Connections:       ipvs.Connections,
		FlowStart:         k.Flows.Start,
		RealServers:       k.IPVS.RealServers,
		Bound:             k.Device.Addresses,
		Local:             localAddresses,
		Networks:          localNetworks,
		Daemons:           k.daemons,
		Entries:           k.Sets.Entries,
		Elements:          k.Rules.Elements,
		HasIPv6:           sync.OnceValue(func() bool { return k.checkIPv6() == nil }),
		MissingSchedulers: ipvs.NewSchedulerModules(k.IPVS.CheckScheduler).Missing,
		CheckTunnel:       tunnels{k}.Check,
		DryRun:            k.dryRun,
		CompareRules:      k.Rules.Compare,
		Leftovers:         k.Rules.Leftovers,
		WrongSysctls:      k.Settings.Sysctls.Wrong,
	}, k.Close, nil
}

func localAddresses() ([]netip.Addr, error) {
	local, err := host.WatchAddresses(zap.NewNop())
	if err != nil {
		return nil, err
	}
	defer local.Close()
	return local.Addrs(), nil
}

func localNetworks() ([]netip.Prefix, error) {
	local, err := host.WatchAddresses(zap.NewNop())
	if err != nil {
		return nil, err
	}
	defer local.Close()
	return local.Networks(), nil
}

// dryRun returns what the proxy's first sync would write.
func (k *kernel) dryRun(ctx context.Context, store *cluster.Store) (*dump.Writes, error) {
	local, err := host.WatchAddresses(zap.NewNop())
	if err != nil {
		return nil, err
	}
	defer local.Close()
	ipv6 := k.checkIPv6() == nil
	elements, err := k.Rules.Elements(ipv6)
	if err != nil {
		return nil, err
	}
	return dump.DryRun(ctx, proxier.Options{
		Config: k.config, IPv6: ipv6, Store: store, Kernel: k.forProxier(local, nil),
		Ports: readOnlyPorts{k.Ports}, Ejections: proxier.RecordedEjections(elements, store.Services()),
	})
}
