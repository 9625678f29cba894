package report

import "math"

// WorstError returns by how many points the share of hits differs from percent, in the worst run of window connections.
// It returns NaN if there are fewer connections than that.
func WorstError(hits []bool, window int, percent float64) float64 {
	if len(hits) < window {
		return math.NaN()
	}
	worst := 0.0
	inWindow := 0
	for i, hit := range hits {
		if hit {
			inWindow++
		}
		if i >= window && hits[i-window] {
			inWindow--
		}
		if i >= window-1 {
			worst = max(worst, math.Abs(100*float64(inWindow)/float64(window)-percent))
		}
	}
	return worst
}
