package report

import (
	"encoding/xml"
	"math"
	"strings"
	"testing"
)

func TestStatistics(t *testing.T) {
	var many []float64
	for v := 120.0; v > 0; v-- {
		many = append(many, v)
	}
	got := [...]float64{Median([]float64{9, 1, 2}), Median(many), Percentile(many, 99), Percentile([]float64{7}, 99)}
	if want := [...]float64{2, 60.5, 119, 7}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if !math.IsNaN(Median(nil)) || !math.IsNaN(Percentile(nil, 99)) {
		t.Error("no samples gave a number")
	}
}

func example() *Run {
	run := &Run{Results: []Result{
		{Change, Ours, 100, []float64{999}, ""},
		{Change, Ours, 10000, []float64{20}, ""},
		{Change, IPVS, 100, []float64{900}, ""},
		{Change, NFTables, 100, []float64{500}, ""},
		{ColdStart, Ours, 100, []float64{1}, ""},
		{ColdStart, IPVS, 100, []float64{9}, ""},
		{ColdStart, NFTables, 100, nil, "no\nanswer"},
	}}
	run.Merge(Run{Setup: []string{"two CPUs"}, Results: []Result{{Change, Ours, 100, []float64{12, 9, 10}, ""}}})
	return run
}

func TestMarkdown(t *testing.T) {
	got := example().Markdown()
	for _, want := range []string{
		"| 100 | 10 (9–12, n=3) | 900 | 500 |  |",
		"| Cold start (s) | 100 | 1 | 9 | failed |  |",
		"| Change: best peer / ours | 100 | 50 | at least 50 | met |",
		"| Change: ours / ours at 100 | 10000 | 2 | at most 1.5 | missed |",
		`"no\nanswer"`,
		"- two CPUs",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
	if strings.Contains(got, "Cold start: best peer") {
		t.Errorf("a target was judged against one peer of two:\n%s", got)
	}
}

func TestSVG(t *testing.T) {
	for run, want := range map[*Run]int{example(): 4, {}: 0} {
		var picture struct {
			Circles []struct {
				Y float64 `xml:"cy,attr"`
			} `xml:"circle"`
		}
		if err := xml.Unmarshal([]byte(run.SVG()), &picture); err != nil {
			t.Fatal(err)
		}
		if len(picture.Circles) != want {
			t.Fatalf("got %d points, want %d", len(picture.Circles), want)
		}
		// The axis has two decades, from 10 ms. Ours are drawn last, at 10 and 20 ms.
		if want > 0 && (picture.Circles[2].Y != bottom || picture.Circles[3].Y != 287.9) {
			t.Errorf("the points are at %v", picture.Circles)
		}
	}
}
