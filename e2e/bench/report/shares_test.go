package report

import (
	"math"
	"testing"
)

func TestWorstErrorLooksAtEveryWindow(t *testing.T) {
	for pattern, want := range map[string]float64{"x...x...x...": 0, "xx..x...x...": 25, "..xxxx......": 75, "x...x...x....": 25} {
		var hits []bool
		for _, c := range pattern {
			hits = append(hits, c == 'x')
		}
		if got := WorstError(hits, 4, 25); got != want {
			t.Errorf("%s is off by %v points, want %v", pattern, got, want)
		}
	}
	if got := WorstError(make([]bool, 3), 4, 25); !math.IsNaN(got) {
		t.Errorf("too few connections give %v, want NaN", got)
	}
}
