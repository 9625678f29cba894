package app

import (
	"context"
	"os"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/dump"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/ipvs-proxy/node"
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

// serveDump answers ipvsctl-dump on the proxy's socket until ctx ends. A failure is only logged.
func serveDump(ctx context.Context, cfg *config.Config, store *cluster.Store, engine *proxier.Proxier, log *zap.Logger) {
	server := dump.Server{Version: versionString(), Config: cfg, Store: store, Proxier: engine}
	if err := server.Serve(ctx, socketDir); err != nil {
		log.Warn("ipvsctl-dump will have to list the cluster itself; give the proxy a writable "+socketDir, zap.Error(err))
	}
}

func follow(ctx context.Context, cfg *config.Config) (*cluster.Store, error) {
	from, err := node.QuietSource(cfg, versionString())
	if err != nil {
		return nil, err
	}
	return source.Follow(ctx, from)
}

func openForDump(cfg *config.Config) (dump.Kernel, func(), error) {
	k, err := node.Open(cfg)
	if err != nil {
		return dump.Kernel{}, nil, err
	}
	oneShot := k.OneShot()
	return dump.Kernel{
		VirtualServers:  k.IPVS.VirtualServers,
		VirtualServer:   k.IPVS.VirtualServer,
		Connections:     ipvs.Connections,
		FlowStart:       k.Flows.Start,
		RealServers:     k.IPVS.RealServers,
		Bound:           k.Device.Addresses,
		Networks:        node.LocalNetworks,
		Entries:         k.Sets.Entries,
		Elements:        k.Rules.Elements,
		RejectedClients: k.Rules.RejectedClients,
		HasIPv6:         oneShot.HasIPv6,
		ProxierOptions:  oneShot.Options,
		DryRun:          proxier.DryRun,
		CompareRules:    k.Rules.Compare,
		Leftovers:       k.Rules.Leftovers,
		WrongSysctls:    k.Settings.Sysctls.Wrong,
	}, k.Close, nil
}
