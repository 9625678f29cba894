package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest"
)

// A bench is the host's side of a run.
type bench struct {
	options
	dir, kernel, agent, kubeProxy, released string
	newestNFT                               string // empty unless kube-proxy is to run it
	cluster                                 *controlplane.ControlPlane
	api                                     *fleet.Client
	services, slices                        int // how many the API server holds
	results                                 report.Run
}

func (b *bench) measure(ctx context.Context) error {
	cache, err := fetch.CacheDir()
	if err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(cache, "bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if err := b.preparePrograms(ctx); err != nil {
		return err
	}
	// Turn off etcd's fsync, or the disk's latency would add noise to every API write.
	if err := os.Setenv("ETCD_UNSAFE_NO_FSYNC", "true"); err != nil {
		return err
	}
	if b.cluster, err = controlplane.Start(ctx, b.dir); err != nil {
		return err
	}
	defer b.cluster.Close()
	if err := b.cluster.WaitReady(ctx); err != nil {
		return err
	}
	if b.api, err = fleet.NewClient(filepath.Join(b.dir, controlplane.AdminKubeconfig), b.dial); err != nil {
		return err
	}
	if err := b.api.CreateNodes(ctx); err != nil {
		return err
	}
	var previous job.Job
	for _, j := range b.narrow(b.directJobs()) {
		if err := errors.Join(b.runJob(ctx, j), b.api.DeleteExtras(ctx)); err != nil {
			return err
		}
	}
	for _, n := range b.sizes {
		for _, j := range b.narrow(b.jobs(n)) {
			if err := b.populate(ctx, n, previous); err != nil {
				return fmt.Errorf("populate the API server: %w", err)
			}
			if err := b.runJob(ctx, j); err != nil {
				return err
			}
			previous = j
		}
	}
	return nil
}

func (b *bench) preparePrograms(ctx context.Context) (err error) {
	b.kernel = cmp.Or(os.Getenv("KERNEL"), fetch.DefaultKernel)
	b.agent = filepath.Join(b.dir, "agent")
	// Build the peer Released first, so that a mistyped baseline fails at once.
	if slices.Contains(b.peers, report.Released) {
		if err := b.buildReleased(ctx); err != nil {
			return err
		}
	}
	if b.proxy == "" {
		b.proxy = filepath.Join(b.dir, "ipvs-proxy")
		err = gobuild.Program(ctx, gobuild.Module+"/cmd/ipvs-proxy", b.proxy)
	} else {
		b.proxy, err = filepath.Abs(b.proxy)
	}
	if err := errors.Join(err, gobuild.Program(ctx, gobuild.Module+"/e2e/bench/agent", b.agent), fetch.Install(ctx, append(fetch.NetworkTools, fetch.QEMU, fetch.Depmod, fetch.Time)...)); err != nil {
		return err
	}
	if slices.ContainsFunc(b.peers, report.Contender.IsKubeProxy) {
		if b.kubeProxy, err = fetch.Kubernetes(ctx, "kube-proxy"); err != nil {
			return err
		}
		if b.nft != machineNFT {
			if b.newestNFT, err = fetch.NewestNFT(ctx); err != nil {
				return fmt.Errorf("%w; NFT=machine needs no download", err)
			}
		}
	}
	b.results.Setup, err = b.describe(ctx)
	return err
}

// buildReleased builds the program of the peer Released. If that is a baseline commit, the results name the commit.
func (b *bench) buildReleased(ctx context.Context) error {
	release, err := b.release(ctx)
	if err != nil {
		return err
	}
	if b.baseline != "" {
		b.results.Baseline = release.Version
	}
	b.released, err = fetch.Released(ctx, release)
	return err
}

func (b *bench) dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = b.cluster.Namespace().Do(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// populate undoes what the previous job wrote, and grows the cluster to n Services.
func (b *bench) populate(ctx context.Context, n int, previous job.Job) error {
	if slices.Contains(previous.Steps, job.DeleteAll) {
		if err := b.api.DeleteServices(ctx); err != nil {
			return err
		}
		b.services = 0
	}
	if err := errors.Join(b.api.Restore(ctx), b.api.DeleteExtras(ctx)); err != nil || b.services == n {
		return err
	}
	log.Printf("growing the cluster to %d Services", n)
	err := fleet.Each(ctx, b.services, n, func(ctx context.Context, i int) error {
		s := fleet.Service(i)
		if err := b.api.CreateService(ctx, s); err != nil || i < b.slices {
			return err
		}
		return b.api.CreateSlice(ctx, s, 0, s.Endpoints())
	})
	b.services = n
	b.slices = n
	return err
}

// runJob runs a job in a new guest, and saves the results. A failure of the guest is recorded as a result.
// runJob returns an error only if the run cannot go on.
func (b *bench) runJob(ctx context.Context, j job.Job) error {
	log.Printf("%s at %d Services", j.Contender, j.Services)
	j.Share = b.dir
	switch j.Contender {
	case report.Ours:
		j.Program = b.proxy
	case report.Released:
		j.Program = b.released
	case report.IPVS, report.NFTables:
		j.Program = b.kubeProxy
		j.NFT = b.newestNFT
	case report.MachineNFT:
		j.Program = b.kubeProxy
	case report.Floor:
	}
	before := len(b.results.Results)
	err := b.inGuest(ctx, j)
	if err != nil && ctx.Err() == nil && len(b.results.Results) == before {
		// See guest.Config.ParallelCPUs for why a guest may die while it loads modules.
		log.Printf("trying once more after: %v", err)
		err = b.inGuest(ctx, j)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		b.add(report.Result{Figure: report.Guest, Contender: j.Contender, Services: j.Services, Failure: err.Error()})
	}
	return errors.Join(save(b.out, b.results), b.keepProfiles())
}

func (b *bench) inGuest(ctx context.Context, j job.Job) error {
	argument, err := json.Marshal(j)
	if err != nil {
		return err
	}
	g, err := guest.Boot(ctx, guest.Config{Kernel: b.kernel, Share: b.dir, Tap: b.cluster.Tap, ParallelCPUs: true, CountInstructions: j.Steps[0] == job.Packets})
	if err != nil {
		return err
	}
	defer g.Close()
	var stopNodes func()
	messages := &messageReader{handle: func(message job.Message) (err error) {
		if message.CreateNodes {
			stopNodes, err = b.startNodes(ctx, j)
			return err
		}
		b.add(*message.Result)
		return nil
	}}
	status, err := g.Run(ctx, guest.Command{Args: []string{b.agent, string(argument)}}, messages, os.Stderr)
	if stopNodes != nil {
		stopNodes()
	}
	if err == nil && status != 0 {
		return fmt.Errorf("the agent ended with status %d", status)
	}
	return err
}

func (b *bench) add(result report.Result) {
	fmt.Println(result)
	b.results.Add(result)
}

func (b *bench) keepProfiles() error {
	paths, err := filepath.Glob(filepath.Join(b.dir, "*.pprof"))
	for _, path := range paths {
		profile, readErr := os.ReadFile(path)
		err = errors.Join(err, readErr, os.WriteFile(filepath.Join(b.out, filepath.Base(path)), profile, 0o644))
	}
	return err
}
