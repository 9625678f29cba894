package proxier

import (
	"errors"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func (r *rig) view(t *testing.T, name string) ServiceView {
	t.Helper()
	views, err := r.proxier.ViewServices(t.Context(), []cluster.Name{named("none"), named(name)})
	if err != nil || len(views) != 1 {
		t.Fatalf("got %v and %v", views, err)
	}
	return views[0]
}

func TestAViewTellsSinceWhenRealServersWarmAndDrain(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.setConnections(podA, 1, 0)
		r.startWith(put(svc("web", webIP, func(s *cluster.Service) { s.Balancing.SlowStart = time.Minute })), endpoints("web", ready(podA), ready(podC)))
		leaving := terminating(podA)
		leaving.Pod = "web-0"
		began := time.Now()
		r.apply(endpoints("web", leaving, ready(podB), ready(podC)))
		r.wait(3 * time.Second)
		left := time.Now()
		r.apply(endpoints("web", ready(podB), ready(podC)))
		expect(t, "real servers", r.view(t, "web").Reals, []RealView{
			{Key: tcp(webIP), Addr: netip.AddrPortFrom(ip(podA), 8080), Pod: "web-0", Since: began, Until: left.Add(drainTimeout)},
			{Key: tcp(webIP), Addr: netip.AddrPortFrom(ip(podB), 8080), Warming: true, Since: began, Until: began.Add(time.Minute)},
		})
	})
}

func TestAViewNamesAPodThatLeftWithoutTerminating(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.fake.setConnections(podA, 1, 0)
		pod := ready(podA)
		pod.Pod = "web-0"
		r.startWith(put(svc("web", webIP)), endpoints("web", pod))
		r.apply(endpoints("web", ready(podB)))
		expect(t, "pod", r.view(t, "web").Reals[0].Pod, "web-0")
	})
}

func TestAViewKeepsTheTimeOfAnEjection(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		startAndEject(r, func(*cluster.Service) {})
		at := r.view(t, "web").EjectedAt[ip(podA)]
		r.apply(endpoints("web", ready(podA), ready(podB), ready(podC)))
		if v := r.view(t, "web"); time.Since(at) > 3*time.Second || !v.EjectedAt[ip(podA)].Equal(at) || len(v.Ejections) != 1 {
			t.Errorf("ejected at %v, and after a change: %+v", at, v)
		}
		expect(t, "summary", must(r.proxier.ViewSummary(t.Context())).Ejected, map[cluster.Name]int{named("web"): 1})
		expect(t, "all ejections", must(r.proxier.ViewEjections(t.Context()))[named("web")], r.view(t, "web").Ejections)
	})
}

func TestAViewNamesRivals(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.startWith(put(svc("web", webIP, externalIP(publicIP))), put(svc("api", apiIP, externalIP(publicIP))))
		expect(t, "rivals", r.view(t, "web").Rivals, []cluster.Name{named("api")})
		expect(t, "what the winner lost", len(r.view(t, "api").LostTo), 0)
		lost := r.view(t, "web").LostTo
		expect(t, "what the loser lost", len(lost), 1)
		expect(t, "winner", lost[tcp(publicIP)], named("api"))
		sum := must(r.proxier.ViewSummary(t.Context()))
		expect(t, "Services and virtual servers", [2]int{sum.Services, sum.VirtualServers}, [2]int{2, 3})
	})
}

func TestAViewKeepsTheLastFailedWrite(t *testing.T) {
	for _, call := range []string{"create real server", "bind "} {
		onFake(t, func(t *testing.T, r *rig) {
			r.start()
			r.tap.setFault(failing(call, refused))
			r.apply(put(svc("web", webIP)), endpoints("web", ready(podA)))
			if failed := r.view(t, "web").FailedWrite; failed == nil || !failed.Pending || !strings.Contains(failed.Error, call) {
				t.Fatalf("while %s fails: %+v", call, failed)
			}
			expect(t, "pending writes", len(must(r.proxier.ViewSummary(t.Context())).FailedWrites), 1)
			r.tap.setFault(nil)
			r.wait(time.Minute)
			r.apply(endpoints("web", ready(podB)))
			if failed := r.view(t, "web").FailedWrite; failed == nil || failed.Pending || time.Since(failed.At) < time.Minute {
				t.Errorf("once %s works: %+v", call, failed)
			}
			expect(t, "pending writes", len(must(r.proxier.ViewSummary(t.Context())).FailedWrites), 0)
		})
	}
}

func TestThereIsNoViewBeforeTheFirstSync(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		r.launch(make(chan struct{}))
		asked := time.Now()
		if _, err := r.proxier.ViewNode(t.Context()); !errors.Is(err, ErrNoView) || time.Since(asked) > 0 {
			t.Errorf("got %v after %v", err, time.Since(asked))
		}
	})
}
