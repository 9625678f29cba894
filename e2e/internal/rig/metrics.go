package rig

import (
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
)

// Metric returns the sum of a metric's series at the node's proxy. It fails the test if the metric has no series.
func (s *Scenario) Metric(node *Node, name string) (sum float64) {
	s.t.Helper()
	found := false
	for line := range strings.Lines(string(s.Responds(node.Host, Loopback.At(MetricsPort), "/metrics", http.StatusOK))) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			s.check(err)
			sum += value
			found = true
		}
	}
	if !found {
		s.t.Fatalf("%s has no metric %s", node, name)
	}
	return sum
}

// HasSeries returns an error unless a metric's series for Services have exactly these values. A key of want is a series as /metrics prints it.
func (s *Scenario) HasSeries(node *Node, name string, want map[string]float64) error {
	s.t.Helper()
	got := map[string]float64{}
	for line := range strings.Lines(string(s.Responds(node.Host, Loopback.At(MetricsPort), "/metrics", http.StatusOK))) {
		if series, text, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(series, name+"{") && !strings.Contains(series, `name=""`) {
			value, err := strconv.ParseFloat(text, 64)
			s.check(err)
			got[series] = value
		}
	}
	if !maps.Equal(got, want) {
		return fmt.Errorf("%s has the series %v, want %v", node, got, want)
	}
	return nil
}
