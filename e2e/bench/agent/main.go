// Agent takes the benchmark's measurements of one contender, in a fresh guest.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// steps gives each step's code, and the figure under which its failure is shown.
var steps = map[job.Step]struct {
	figure  report.Figure
	measure func(*trial, context.Context) error
}{
	job.Floor:         {report.ColdStart, (*trial).floor},
	job.Direct:        {report.Survivors, (*trial).direct},
	job.Packets:       {report.ViaService, (*trial).packets},
	job.FirstBoot:     {report.FirstBoot, (*trial).firstBoot},
	job.ColdStart:     {report.ColdStart, (*trial).coldStart},
	job.RestartWrites: {report.RestartWrites, (*trial).restartWrites},
	job.Rate:          {report.Rate, (*trial).rate},
	job.Change:        {report.Change, (*trial).changes},
	job.Restart:       {report.Restart, (*trial).restart},
	job.Memory:        {report.Memory, (*trial).memory},
	job.DeadEndpoint:  {report.Ejection, (*trial).deadEndpoint},
	job.PortRanges:    {report.RangeChange, (*trial).portRanges},
	job.Shares:        {report.BigShare1000, (*trial).shares},
	job.Audit:         {report.AuditP99, (*trial).audit},
	job.Idle:          {report.IdleCPU, (*trial).idle},
	job.Dump:          {report.Dump, (*trial).dump},
	job.Burst:         {report.Burst, (*trial).burst},
	job.BigService:    {report.BigChange, (*trial).bigService},
	job.UDP:           {report.UDPRemoval, (*trial).udpRemoval},
	job.DeleteAll:     {report.DeleteAll, (*trial).deleteAll},
	job.HostSockets:   {report.SocketsCPU, (*trial).hostSockets},
	job.ManyDead:      {report.ManyDeadLongest, (*trial).manyDead},
	job.DeadNode:      {report.DeadNodeAll, (*trial).deadNode},
	job.Nodes:         {report.NodesStartCPU, (*trial).nodes},
	job.NodesAtRest:   {report.NodesCPU, (*trial).nodesAtRest},
}

// A trial is a job under way.
type trial struct {
	job.Job
	api           *fleet.Client
	client        *client
	proxy         *proxy
	picks, spares int // how many Services and spare addresses were used
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("agent: ")
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// The agent takes over eth0, which must never happen to a real machine.
	if name, _ := os.Hostname(); name != "guest" || len(os.Args) != 2 {
		return errors.New("this runs only in the lab's guest: use make bench")
	}
	t := &trial{}
	if err := json.Unmarshal([]byte(os.Args[1]), &t.Job); err != nil {
		return err
	}
	if err := t.setUp(); err != nil {
		return err
	}
	if t.proxy != nil {
		defer t.proxy.kill()
	}
	for _, name := range t.Steps {
		step := steps[name]
		if err := step.measure(t, ctx); err != nil {
			t.emit(report.Result{Figure: step.figure, Failure: err.Error()})
			if name == job.ColdStart || name == job.FirstBoot || name == job.Nodes { // the later steps depend on these
				break
			}
		}
	}
	return nil
}

func (t *trial) setUp() (err error) {
	if t.Contender == report.Floor {
		return shell("modprobe -a ip_vs ip_vs_rr dummy")
	}
	if t.NFT != "" {
		if err := os.Setenv("PATH", filepath.Dir(t.NFT)+":"+os.Getenv("PATH")); err != nil {
			return err
		}
	}
	if t.api, err = fleet.NewClient(filepath.Join(t.Share, controlplane.AdminKubeconfig), nil); err != nil || t.Steps[0] == job.Direct {
		return err
	}
	if t.client, err = buildNetwork(t.Steps[0]); err != nil {
		return err
	}
	t.proxy, err = installProxy(t.Job)
	return err
}

func (t *trial) record(figure report.Figure, samples ...float64) {
	t.emit(report.Result{Figure: figure, Samples: samples})
}

func (t *trial) emit(result report.Result) { t.emitFor(t.Contender, result) }

func (t *trial) emitFor(contender report.Contender, result report.Result) {
	result.Contender = contender
	result.Services = t.Services
	tellHost(job.Message{Result: &result})
}

func tellHost(message job.Message) {
	if err := json.NewEncoder(os.Stdout).Encode(message); err != nil {
		log.Fatal(err)
	}
}
