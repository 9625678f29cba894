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

func TestMarkdownComparesWithTheRelease(t *testing.T) {
	run := example()
	without := run.Markdown()
	run.Merge(Run{Results: []Result{
		{Change, Released, 100, []float64{50, 30, 40}, ""},
		{Change, Released, 10000, []float64{16}, ""},
		{ColdStart, Released, 100, nil, "no answer"},
		{RestartWrites, Ours, 100, []float64{2}, ""},
		{RestartWrites, Released, 100, []float64{0}, ""},
		{Memory, Released, 100, []float64{30}, ""},
	}})
	got := run.Markdown()
	for _, want := range []string{
		"| 100 | 10 (9–12, n=3) | 40 (30–50, n=3) | 0.25 |\n",
		"| 10000 | 20 | 16 | 1.25 |\n",
		"| Cold start (s) | 100 | 1 | failed |  |\n",
		"| Kernel writes at a restart (writes) | 100 | 2 | 0 |  |\n",
		"| Peak memory (MiB) | 100 |  | 30 |  |\n",
		"| Change: best peer / ours | 100 | 50 | at least 50 | met |", // though the release is faster than both peers
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
	if strings.Contains(without, "release") {
		t.Errorf("a run without the release names it:\n%s", without)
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

func TestMarkdownNamesTheBaseline(t *testing.T) {
	run := example()
	run.Merge(Run{Results: []Result{{Memory, Released, 100, []float64{777}, ""}}})
	run.Merge(Run{Baseline: "0123abc", Results: []Result{{IdleCPU, Released, 100, []float64{2}, ""}}})
	run.Merge(Run{Results: []Result{{IdleCPU, Ours, 100, []float64{1}, ""}}})
	got := run.Markdown()
	for _, want := range []string{
		"Against commit 0123abc.",
		"| ipvs-proxy | commit 0123abc | Ours / commit 0123abc |",
		"| Idle CPU: ours / commit 0123abc's | 100 | 0.5 | at most 1.2 | met |",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
	if strings.Contains(got, "release") || strings.Contains(got, "777") {
		t.Errorf("the release or its figure is in a report on a baseline:\n%s", got)
	}
}
