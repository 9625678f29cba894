package rig

import (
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
