package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

// A messageReader parses the agent's output, which has one message on each line.
type messageReader struct {
	handle func(job.Message) error
	unread []byte // the unfinished line
}

func (r *messageReader) Write(p []byte) (int, error) {
	r.unread = append(r.unread, p...)
	for {
		line, rest, whole := bytes.Cut(r.unread, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		var message job.Message
		if err := json.Unmarshal(line, &message); err != nil {
			return 0, err
		}
		r.unread = rest
		if err := r.handle(message); err != nil {
			return 0, err
		}
	}
}

// startNodes creates many Nodes, and posts their statuses until stop is called. stop records the rate of those posts.
func (b *bench) startNodes(ctx context.Context, j job.Job) (stop func(), err error) {
	log.Printf("creating %d Nodes", fleet.ManyWorkers)
	if err := b.api.CreateManyWorkers(ctx); err != nil {
		return nil, fmt.Errorf("create the Nodes: %w", err)
	}
	log.Print("posting their statuses")
	stopped := make(chan struct{})
	outcome := make(chan report.Result)
	go func() {
		result := report.Result{Figure: report.NodeStatuses, Contender: j.Contender, Services: j.Services}
		if rate, err := b.api.PostStatuses(ctx, stopped); err != nil {
			result.Failure = err.Error()
		} else {
			result.Samples = []float64{rate}
		}
		outcome <- result
	}()
	return func() {
		close(stopped)
		b.add(<-outcome)
	}, nil
}
