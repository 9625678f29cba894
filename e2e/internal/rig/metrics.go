package rig

import (
	"net/http"
	"strconv"
	"strings"
)

// Series returns the values of a metric at the node's proxy. A key is the metric's name and labels, as /metrics prints them.
func (s *Scenario) Series(node *Node, name string) map[string]float64 {
	s.t.Helper()
	values := map[string]float64{}
	for line := range strings.Lines(string(s.Responds(node.Host, Loopback.At(MetricsPort), "/metrics", http.StatusOK))) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			end := strings.LastIndex(line, " ")
			value, err := strconv.ParseFloat(strings.TrimSpace(line[end:]), 64)
			s.check(err)
			values[line[:end]] = value
		}
	}
	return values
}

// Metric returns the sum of a metric's series at the node's proxy. It fails the test if the metric has no series.
func (s *Scenario) Metric(node *Node, name string) (sum float64) {
	s.t.Helper()
	values := s.Series(node, name)
	if len(values) == 0 {
		s.t.Fatalf("%s has no metric %s", node, name)
	}
	for _, value := range values {
		sum += value
	}
	return sum
}
