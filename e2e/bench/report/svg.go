package report

import (
	"fmt"
	"math"
	"strings"
)

// The plot's edges in the picture.
const left, right, top, bottom = 70.0, 540.0, 50.0, 330.0

var colours = map[Contender]string{Ours: "#0072b2", IPVS: "#d55e00", NFTables: "#8a5fa8"}

// A logAxis maps the values from low to high onto the pixels from start to end.
type logAxis struct{ low, high, start, end float64 }

func (a logAxis) at(v float64) float64 {
	return a.start + (a.end-a.start)*math.Log(v/a.low)/math.Log(a.high/a.low)
}

// SVG draws the latency of a change against the number of Services, on logarithmic axes.
func (r *Run) SVG() string {
	var b strings.Builder
	text := func(x, y float64, anchor, colour, words string) {
		fmt.Fprintf(&b, `<text x="%.1f" y="%.1f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, words)
	}
	b.WriteString(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 385" font-family="sans-serif" font-size="13">` + "\n")
	b.WriteString(`<rect width="720" height="385" fill="#fff"/>` + "\n")
	text(left, 26, "start", "#222", "From an EndpointSlice write to the first connection on the new endpoint (median)")
	text((left+right)/2, bottom+42, "middle", "#222", "Services")

	x := logAxis{math.Inf(1), 0, left, right}
	y := logAxis{math.Inf(1), 0, bottom, top}
	for _, result := range r.Results {
		if v := Median(result.Samples); result.Figure == Change && v > 0 {
			x.low = min(x.low, float64(result.Services)/1.3)
			x.high = max(x.high, float64(result.Services)*1.3)
			y.low = min(y.low, math.Pow(10, math.Floor(math.Log10(v))))
			y.high = max(y.high, math.Pow(10, math.Floor(math.Log10(v))+1))
		}
	}
	if x.high == 0 {
		return b.String() + "</svg>\n"
	}
	for v := y.low; v < y.high*2; v *= 10 {
		fmt.Fprintf(&b, `<path d="M%.0f %.1fH%.0f" stroke="#ddd"/>`+"\n", left, y.at(v), right)
		label := number(v) + " ms"
		if v >= 1000 {
			label = number(v/1000) + " s"
		}
		text(left-8, y.at(v)+4, "end", "#555", label)
	}
	for _, n := range r.sizes() {
		if v := float64(n); x.low < v && v < x.high {
			text(x.at(v), bottom+20, "middle", "#555", fmt.Sprint(n))
		}
	}
	legend := top + 4
	for _, c := range []Contender{IPVS, NFTables, Ours} {
		var points []string
		for _, n := range r.sizes() {
			if v := r.median(Change, c, n); v > 0 {
				points = append(points, fmt.Sprintf("%.1f,%.1f", x.at(float64(n)), y.at(v)))
				fmt.Fprintf(&b, `<circle cx="%.1f" cy="%.1f" r="4" fill="%s"/>`+"\n", x.at(float64(n)), y.at(v), colours[c])
			}
		}
		if len(points) > 0 {
			fmt.Fprintf(&b, `<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`+"\n", strings.Join(points, " "), colours[c])
			text(right+15, legend, "start", colours[c], "● "+string(c))
			legend += 22
		}
	}
	return b.String() + "</svg>\n"
}
