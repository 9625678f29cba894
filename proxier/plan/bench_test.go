package plan

import (
	"fmt"
	"testing"
)

func sceneWith(endpoints int) *scene {
	list := make([]string, endpoints)
	for i := range list {
		list[i] = fmt.Sprintf("10.1.%d.%d", i%250, 1+i/250)
	}
	s := newScene()
	s.slice(list...)
	return s
}

func BenchmarkFor(b *testing.B) {
	for _, endpoints := range []int{5, 100, 5000} {
		b.Run(fmt.Sprint("endpoints=", endpoints), func(b *testing.B) {
			s := sceneWith(endpoints)
			node := s.node()
			b.ReportAllocs()
			for b.Loop() {
				For(Input{Service: s.service, Slices: s.slices}, node)
			}
		})
	}
}

func TestAllocationsDoNotGrowWithTheEndpoints(t *testing.T) {
	allocations := func(endpoints int) float64 {
		s := sceneWith(endpoints)
		node := s.node()
		return testing.AllocsPerRun(5, func() { For(Input{Service: s.service, Slices: s.slices}, node) })
	}
	few := allocations(5)
	many := allocations(5000)
	if many > 2*few {
		t.Errorf("%v allocations for 5,000 endpoints, and %v for 5", many, few)
	}
}
