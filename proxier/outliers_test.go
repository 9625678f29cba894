package proxier

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/conntrack"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/metrics"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/outlier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// fakeNetwork has endpoints that answer neither their clients, who never give up, nor probes.
type fakeNetwork struct {
	mu     sync.Mutex
	silent []netip.Addr
	since  time.Time
	polls  int
	// lacks is the answer to the check, and broken to each poll.
	lacks, broken error
}

func (n *fakeNetwork) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *fakeNetwork) silence(addrs ...netip.Addr) {
	n.change(func() {
		n.silent = addrs
		n.since = time.Now()
	})
}

func (n *fakeNetwork) Check() error                                   { return n.lacks }
func (*fakeNetwork) Listen([]netip.Addr) error                        { return nil }
func (*fakeNetwork) AlsoListen([]netip.Addr) error                    { return nil }
func (*fakeNetwork) Answering() (map[netip.Addr]time.Duration, error) { return nil, nil }

func (n *fakeNetwork) Unanswered() (all []outlier.Unanswered, err error) {
	n.change(func() {
		n.polls++
		err = n.broken
		for _, addr := range n.silent {
			all = append(all, outlier.Unanswered{Endpoint: keyOf(addr, 8080, ipvs.TCP), For: time.Since(n.since), Connections: 9})
		}
	})
	return all, err
}

func (n *fakeNetwork) dial(ctx context.Context, target netip.AddrPort) error {
	var silent bool
	n.change(func() { silent = slices.Contains(n.silent, target.Addr()) })
	if !silent {
		return nil
	}
	<-ctx.Done()
	return ctx.Err()
}

func detecting(s *cluster.Service) { s.Balancing.OutlierDetection = new(true) }

// startAndEject has podA ejected from a Service with a steered frontend, and TCP and UDP.
func startAndEject(r *rig, options ...option) {
	r.t.Helper()
	web := svc("web", webIP, append(options, detecting, externalLocal, loadBalancer(publicIP))...)
	web.Ports = append(web.Ports, cluster.ServicePort{Port: 80, Protocol: ipvs.UDP})
	r.fake.setConnections(podA, 1, 0)
	r.startWith(put(web), endpoints("web", ready(podA), ready(podB)))
	for _, protocol := range protocols[:2] {
		for _, replied := range []bool{false, true} {
			r.fake.addFlowsOf(protocol, flowTo(webIP, podA, replied), flowTo(publicIP, podA, replied), flowTo(webIP, podB, replied))
		}
	}
	r.network.silence(ip(podA))
	r.wait(2 * time.Second)
	r.expectWeights(tcp(webIP), weights{podA: 0, podB: 1})
}

func flowTo(frontend, pod string, replied bool) conntrack.Flow {
	return conntrack.Flow{Destination: tcp(frontend).Addr, Backend: netip.AddrPortFrom(ip(pod), 8080), Replied: replied, DNAT: frontend == publicIP}
}

func TestAnEjectedEndpointLosesItsFlowsStepByStep(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		startAndEject(r, func(s *cluster.Service) { s.Balancing.DrainTimeout = new(time.Second) })
		r.expectWeights(keyOf(ip(webIP), 80, ipvs.UDP), weights{podB: 1})
		expect(t, "UDP flows", r.fake.udpFlows(), []conntrack.Flow{flowTo(webIP, podB, false), flowTo(webIP, podB, true)})
		held := []conntrack.Flow{flowTo(webIP, podB, false), flowTo(webIP, podA, true), flowTo(publicIP, podA, true), flowTo(webIP, podB, true)}
		expect(t, "TCP flows", r.fake.flowsOf(ipvs.TCP), held)

		r.fake.endConnections() // IPVS does not count a steered one
		r.wait(12 * time.Second)
		r.expectWeights(tcp(webIP), weights{podA: 0, podB: 1})
		r.wait(5 * time.Second)
		r.expectWeights(tcp(webIP), weights{podB: 1})
		expect(t, "TCP flows once it is dead", r.fake.flowsOf(ipvs.TCP), slices.Delete(held, 2, 3))
		expect(t, "the view's ejections", must(r.proxier.ViewEjections(t.Context()))[named("web")][ip(podA)],
			plan.Ejection{Evidence: plan.EndpointSilent, Dead: true})

		r.network.silence()
		r.wait(3 * time.Second)
		r.expectAsFresh()
	})
}

// slowFlows takes half a second for a scan.
type slowFlows struct{ flowTable }

func (f slowFlows) Delete(ctx context.Context, filter conntrack.Filter, stale func(conntrack.Flow) bool) (int, error) {
	time.Sleep(500 * time.Millisecond)
	return f.flowTable.Delete(ctx, filter, stale)
}

// A client repeats its SYN after 1, 3 and 7 s, and follows its conntrack entry while that is there.
func TestAnEjectionEndsTheSweepersRest(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.tap.inner.Flows = slowFlows{r.fake}
		r.startWith(put(svc("web", webIP, detecting)), endpoints("web", ready(podA), ready(podB)))
		r.wait(time.Second)
		r.fake.addFlowsOf(ipvs.TCP, flowTo(webIP, podA, false))
		r.network.silence(ip(podA))
		r.wait(2500 * time.Millisecond)
		expect(t, "unanswered flows", r.fake.flowsOf(ipvs.TCP), nil)
	})
}

func TestAnEjectedEndpointReturnsThroughSlowStart(t *testing.T) {
	onFake(t, func(_ *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, detecting, func(s *cluster.Service) { s.Balancing.SlowStart = time.Hour })), endpoints("web", ready(podA), ready(podB)))
		r.network.silence(ip(podA))
		r.wait(2 * time.Second)
		r.network.silence()
		r.wait(10 * time.Second)
		r.expectWeights(tcp(webIP), weights{podA: 10, podB: 100})
	})
}

func TestNothingStaysEjectedWithoutADetector(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"a restart": func(r *rig) { r.stop(); r.start() },
		"a failing read": func(r *rig) {
			r.network.change(func() { r.network.broken = context.DeadlineExceeded })
			r.wait(time.Second)
		},
		"the annotation": func(r *rig) {
			next := *r.services[named("web")]
			next.Balancing.OutlierDetection = nil
			r.apply(put(&next))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFake(t, func(_ *testing.T, r *rig) {
				startAndEject(r)
				end(r)
				r.expectAsFresh()
			})
		})
	}
}

func TestOutlierDetectionCostsNothingWhileOff(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		active := func() (rules, polls bool) {
			r.network.change(func() { r.network.polls = 0 })
			r.wait(time.Minute)
			r.network.change(func() { polls = r.network.polls > 0 })
			return r.fake.notesUnanswered(), polls
		}
		r.startWith(put(svc("web", webIP)))
		for _, step := range []struct {
			change change
			want   bool
		}{{put(svc("api", apiIP)), false}, {put(svc("api", apiIP, detecting)), true}, {remove("api"), false}} {
			r.apply(step.change)
			if rules, polls := active(); rules != step.want || polls != step.want {
				t.Errorf("the rules are there = %v, and are polled = %v; want %v", rules, polls, step.want)
			}
		}
	})
}

func TestOutlierDetectionRaisesEvents(t *testing.T) {
	for lacks, want := range map[error]string{
		nil: "EndpointEjected default/web: pod web-1 (10.244.0.1) is ejected: it left connections unanswered",
		fmt.Errorf("%w xt_ipvs", netfilter.ErrUnsupported): "OutlierDetectionUnavailable /: Dead endpoints are not ejected: the kernel lacks xt_ipvs",
	} {
		onFake(t, func(t *testing.T, r *rig) {
			var events []string
			r.options.Events = func(p metrics.Problem) {
				events = append(events, fmt.Sprint(p.Reason, " ", p.Service, ": ", p.Message))
			}
			r.network.lacks = lacks
			r.config.OutlierDetection = true
			pod := ready(podA)
			pod.Pod = "web-1"
			r.startWith(put(svc("web", webIP)), endpoints("web", pod, ready(podB)))
			r.network.silence(ip(podA))
			r.wait(time.Minute)
			r.stop()
			if len(events) != 1 || !strings.HasPrefix(events[0], want) {
				t.Errorf("the Events are %q, want one that starts with %q", events, want)
			}
			expect(t, "rules for it", r.fake.notesUnanswered(), lacks == nil)
		})
	}
}

func TestASuspectThatIsNotEjectedIsLoggedAndShown(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		shown := func() plan.Suspects {
			return must(r.proxier.ViewServices(t.Context(), []cluster.Name{named("web")}))[0].Suspects
		}
		r.startWith(put(svc("web", webIP, detecting)), endpoints("web", ready(podA)))
		r.network.silence(ip(podA))
		r.wait(time.Minute)
		expect(t, "suspects", shown(), plan.Suspects{ip(podA): plan.NoOtherAnswers})
		expect(t, "log lines", r.logs.FilterField(zap.Stringer("because", plan.NoOtherAnswers)).Len(), 1)

		r.network.silence()
		r.wait(2 * time.Minute)
		expect(t, "suspects once it answers", shown(), nil)
	})
}

func (f *fake) notesUnanswered() bool {
	_, found := extensionIn[outlier.Rules](f.installedRules())
	return found
}
