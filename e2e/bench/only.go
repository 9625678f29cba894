package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
)

// A selection is one word of --only: a step, at one size or, if size is 0, at every size.
type selection struct {
	step job.Step
	size int
}

func parseSelection(word string) (s selection, err error) {
	name, size, hasSize := strings.Cut(word, ":")
	s.step = job.Step(name)
	if all := slices.Concat(job.Basics, job.Extras); !slices.Contains(all, s.step) {
		return s, fmt.Errorf("%q is none of %v", name, all)
	}
	if hasSize {
		s.size, err = parseSize(size)
	}
	return s, err
}

func (s selection) String() string {
	if s.size == 0 {
		return string(s.step)
	}
	return fmt.Sprintf("%s:%d", s.step, s.size)
}

func (s selection) selects(step job.Step, size int) bool {
	return s.step == step && (s.size == 0 || s.size == size)
}

// narrow removes the steps that --only does not name, and the jobs that have no named step.
// A job keeps its cold start, because its other steps need a running proxy.
func (o options) narrow(jobs []job.Job) (narrowed []job.Job) {
	if len(o.only) == 0 {
		return jobs
	}
	for _, j := range jobs {
		named := func(step job.Step) bool {
			return slices.ContainsFunc(o.only, func(s selection) bool { return s.selects(step, j.Services) })
		}
		j.Steps = slices.DeleteFunc(slices.Clone(j.Steps), func(step job.Step) bool { return step != job.ColdStart && !named(step) })
		if !slices.ContainsFunc(j.Steps, named) {
			continue
		}
		// If the cold start is not wanted, the proxy of the step FirstBoot serves as well, and that saves a guest.
		if j.Steps[0] == job.ColdStart && !named(job.ColdStart) {
			i := slices.IndexFunc(narrowed, func(earlier job.Job) bool {
				return earlier.Contender == j.Contender && slices.Equal(earlier.Steps, []job.Step{job.FirstBoot})
			})
			if i >= 0 {
				narrowed = slices.Delete(narrowed, i, i+1)
				j.Steps[0] = job.FirstBoot
			}
		}
		narrowed = append(narrowed, j)
	}
	return narrowed
}

// checkSelections returns an error if a word of --only or a step would measure nothing.
func (o options) checkSelections() error {
	jobs := o.narrow(o.directJobs())
	for _, n := range o.sizes {
		jobs = append(jobs, o.narrow(o.jobs(n))...)
	}
	for _, s := range o.only {
		if !slices.ContainsFunc(jobs, func(j job.Job) bool { return slices.Contains(j.Steps, s.step) && s.selects(s.step, j.Services) }) {
			return fmt.Errorf("no contender takes the step %s: its size must be among SIZES, and an extra needs EXTRAS_SIZE", s)
		}
	}
	for _, j := range jobs {
		if slices.Contains(j.Steps, job.NodesAtRest) && !slices.Contains(j.Steps, job.Nodes) {
			return fmt.Errorf("the step %s needs the step %s", job.NodesAtRest, job.Nodes)
		}
	}
	return nil
}
