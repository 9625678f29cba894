package proxier

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestTheQueueGivesOutEachClassByDueTimeAndThenByArrival(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var queue workQueue
		servers := make([]virtualServer, 12)
		var want [classCount][]entry
		for step := range rapid.IntRange(0, 200).Draw(t, "steps") {
			server := &servers[rapid.IntRange(0, len(servers)-1).Draw(t, "server")]
			c := rapid.SampledFrom([]class{toWrite, toRetry}).Draw(t, "class")
			due := dueTime(rapid.IntRange(-1, 3).Draw(t, "due"))
			at := slices.IndexFunc(want[c], func(e entry) bool { return e.server == server })
			if server.isQueued(c) != (at >= 0) {
				t.Fatalf("isQueued = %t, want %t", server.isQueued(c), at >= 0)
			}
			switch {
			case due < 0:
				queue.remove(server, c)
				want[c] = slices.DeleteFunc(want[c], func(e entry) bool { return e.server == server })
			case at >= 0:
				queue.put(server, c, due)
				want[c][at].due = due
			default:
				queue.put(server, c, due)
				want[c] = append(want[c], entry{server: server, due: due, arrival: uint64(step)})
			}
		}
		const by = 2
		for c := range classCount {
			slices.SortStableFunc(want[c], func(a, b entry) int { return cmp.Compare(a.due, b.due) })
			due := slices.DeleteFunc(want[c], func(e entry) bool { return e.due > by })
			got := queue.takeAll(c, by)
			if !slices.EqualFunc(got, due, func(server *virtualServer, e entry) bool { return server == e.server }) {
				t.Fatalf("class %d gave out %v, want %v", c, got, due)
			}
		}
	})
}

func TestLargeServicesThatKeepChangingStarveNoOther(t *testing.T) {
	table := &serverTable{objectsPerSync: 1}
	large := func(servers int) (all []*virtualServer) {
		b := &backlog{}
		for range servers {
			all = append(all, &virtualServer{backlog: b})
		}
		return all
	}
	quiet := large(3)
	busy := slices.Concat(large(1), large(1))
	for _, server := range slices.Concat(quiet, busy) {
		table.enqueue(server)
	}
	for range 3 * len(quiet) {
		table.takeTurn(&round{})
		table.queue.takeAll(toWrite, dueNever)
		for _, server := range busy {
			table.enqueue(server)
		}
	}
	expect(t, "the quiet Service still waits", quiet[0].backlog.pending(), false)
}
