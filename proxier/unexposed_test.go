package proxier

import (
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func onEdgeNodes(s *cluster.Service) { s.Balancing.NodeSelector = edgeNodes }

func TestAnUnexposedFrontendClosesFirstAndOpensLast(t *testing.T) {
	onFake(t, func(t *testing.T, r *rig) {
		wantOrder := func(first, second string) {
			t.Helper()
			writes := r.calls(writeCall)
			index := func(start string) int {
				return slices.IndexFunc(writes, func(write string) bool { return strings.HasPrefix(write, start) })
			}
			if index(first) < 0 || index(second) < index(first) {
				t.Errorf("want %q before %q, got:\n%s", first, second, strings.Join(writes, "\n"))
			}
		}
		r.apply(put(svc("web", webIP, nodePort(30001), onEdgeNodes)), endpoints("web", ready(podA)))
		r.start()
		wantOrder("add element unexposed", "create virtual server TCP "+nodeIP)

		r.apply(remove("web"))
		wantOrder("delete virtual server TCP "+nodeIP, "remove element unexposed")
	})
}

func TestAnUnexposedFrontendWaitsUntilItIsClosed(t *testing.T) {
	for _, failing := range []string{"add element unexposed", "KUBE-LOOP-BACK"} {
		onFake(t, func(t *testing.T, r *rig) {
			r.startWith(endpoints("web", ready(podA)))
			r.tap.setFault(func(text string) fault {
				if strings.Contains(text, failing) {
					return refused
				}
				return noFault
			})
			r.apply(put(svc("web", webIP, nodePort(30001), onEdgeNodes)))
			if got := r.dump().reals[keyOf(ip(nodeIP), 30001, tcp(nodeIP).Protocol)]; len(got) > 0 {
				t.Errorf("without %q, the NodePort forwards to %v", failing, got)
			}
			r.tap.setFault(nil)
			r.wait(2 * longestRetryWait)
			r.expectAsFresh()
		})
	}
}
