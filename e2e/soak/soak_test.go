//go:build soak

package soak

import (
	"flag"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

var duration = flag.Duration("duration", 10*time.Minute, "how long the soak lasts")

func TestMain(m *testing.M) { rig.Main(m) }

// A step is one kind of disturbance.
type step struct {
	name    string
	do      func()
	reserve time.Duration // the least time to allow for it
	runs    int
	longest time.Duration
}

// TestSoak restarts the proxy only in the first half of the run, since a
// restart would hide a leak. Levels are taken before and after the rest.
func TestSoak(t *testing.T) {
	began := time.Now()
	c := newCluster(t)
	kernel := c.kernelLevel()
	c.startLoad()

	var (
		update  = &step{name: "a rolling update", do: func() { c.roll(func() {}, func() {}) }}
		stop    = &step{name: "a rolling update with SIGTERM", do: func() { c.roll(c.stopProxy, c.startProxy) }}
		kill    = &step{name: "a rolling update with SIGKILL", do: func() { c.roll(c.killProxy, c.startProxy) }}
		passing = &step{name: "a Service that comes and goes", do: c.passingService}
		outage  = &step{name: "an API server outage", do: c.outage, reserve: 30 * time.Second}
	)
	t.Cleanup(func() {
		for _, s := range []*step{update, stop, kill, passing, outage} {
			t.Logf("%3d times %s, for at most %.1f s", s.runs, s.name, s.longest.Seconds())
		}
	})

	c.cycle(began.Add(*duration/2), []*step{stop, kill}, []*step{passing, outage, update})
	// What a process allocates on first use is no leak.
	c.run(passing)
	c.load.During("the first reading of levels")
	c.awaitKernelLevel(kernel)
	before := c.lowestProcessLevel()

	stretch := time.Now()
	end := stretch.Add(max(time.Until(began.Add(*duration)), *duration/3))
	c.cycle(end, []*step{outage, update, passing}, []*step{update, passing, update, passing})
	c.load.During("the last reading of levels")
	c.awaitKernelLevel(kernel)
	t.Logf("kernel objects at the start, and before and after the last stretch: %+v", kernel)
	t.Logf("the last stretch ran on one process for %.0f s of %.0f s", time.Since(stretch).Seconds(), time.Since(began).Seconds())
	c.awaitProcessLevel(before)
}

// cycle runs the required steps, and then all steps in turn until end. It
// leaves out one that would overrun, to judge by its longest run so far.
func (c *cluster) cycle(end time.Time, required, others []*step) {
	for _, s := range required {
		c.run(s)
	}
	for time.Now().Before(end) {
		for _, steps := range [][]*step{others, required} {
			for _, s := range steps {
				if time.Until(end) > max(s.reserve, s.longest) {
					c.run(s)
				}
			}
		}
		c.load.During("a pause")
		c.load.Turns(1)
	}
}

func (c *cluster) run(s *step) {
	c.load.During(s.name)
	began := time.Now()
	s.do()
	s.runs++
	s.longest = max(s.longest, time.Since(began))
}
