package dump

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// column is a figure that virtual and real servers both have.
type column struct {
	title string
	value func(*ipvs.Stats) uint64
}

var (
	counterColumns = []column{
		{"CONNS", func(s *ipvs.Stats) uint64 { return s.Connections }},
		{"PKTS IN", func(s *ipvs.Stats) uint64 { return s.PacketsIn }},
		{"PKTS OUT", func(s *ipvs.Stats) uint64 { return s.PacketsOut }},
		{"BYTES IN", func(s *ipvs.Stats) uint64 { return s.BytesIn }},
		{"BYTES OUT", func(s *ipvs.Stats) uint64 { return s.BytesOut }},
	}
	rateColumns = []column{
		{"CONNS/S", func(s *ipvs.Stats) uint64 { return s.ConnectionRate }},
		{"BYTES/S IN", func(s *ipvs.Stats) uint64 { return s.ByteRateIn }},
		{"BYTES/S OUT", func(s *ipvs.Stats) uint64 { return s.ByteRateOut }},
	}

	kindStyles  = map[string]style{kindOrphan: red, kindForeign: faint}
	stateStyles = map[state]style{stateWarming: cyan, stateTerminating: yellow, stateDraining: yellow, stateEjected: red, stateOrphan: red}
)

func (c *command) writeTable(out io.Writer, servers []virtualServer) {
	var columns []column
	if c.format == formatWide {
		columns = counterColumns
	}
	if c.watch {
		columns = slices.Concat(columns, rateColumns)
	}
	figures := func(cells []string, active, inactive uint32, stats *ipvs.Stats) []string {
		cells = append(cells, number(active), number(inactive))
		for _, column := range columns {
			cells = append(cells, number(column.value(stats)))
		}
		return cells
	}

	var g grid
	titles := []string{"  -> REAL SERVER", "POD", "NODE", "STATE", "WEIGHT", "ACTIVE", "INACTIVE"}
	for _, column := range columns {
		titles = append(titles, column.title)
	}
	g.add(bold, "VIRTUAL SERVER", "SERVICE", "PORT", "KIND", "SCHEDULER")
	g.add(bold, titles...)
	for _, server := range servers {
		var active, inactive uint32
		for _, r := range server.reals {
			active += r.Active
			inactive += r.Inactive
		}
		service := "-"
		port := "-"
		if server.claim.Service != nil {
			service = server.claim.Service.Name.String()
			port = orDash(server.claim.portName())
		}
		cells := figures([]string{server.Key.String(), service, port, server.kind, server.Settings.Scheduler}, active, inactive, &server.Stats)
		g.add(kindStyles[server.kind], append(cells, strings.Join(server.remarks(), ", "))...)
		for _, r := range server.reals {
			cells := []string{"  -> " + explain.RealServer(r.Addr), orDash(r.endpoint.Pod), orDash(r.endpoint.Node), string(r.state), number(r.Weight)}
			cells = figures(cells, r.Active, r.Inactive, &r.Stats)
			if explain.Silent(server.Key, server.claim.Frontend, &r.RealServer) {
				g.add(red, append(cells, "does not reply")...)
			} else {
				g.add(stateStyles[r.state], cells...)
			}
		}
	}
	c.writeWarning(out)
	g.write(out, c.screen.colour)
	told := sets.New[string]()
	for _, server := range servers {
		for _, line := range server.notes() {
			if !told.Has(line) {
				told.Insert(line)
				writeLine(out, line)
			}
		}
	}
	c.writeGaps(out)
}

// writeGaps says what the dump could not find out, and how old its view is.
func (c *command) writeGaps(out io.Writer) {
	if c.noCluster != nil {
		writeLine(out, "Kubernetes names are missing: "+c.noCluster.Error())
	}
	if c.noProxyView != nil {
		writeLine(out, "The running proxy did not send its view of the cluster: "+c.noProxyView.Error())
	}
	c.writeAge(out)
}

// notes returns the sentences to print below the table. A Service's other virtual servers may return the same
// sentences.
func (s *virtualServer) notes() (lines []string) {
	owner := s.claim.service
	if owner == nil {
		return nil
	}
	for _, e := range s.ejected() {
		line := fmt.Sprintf("In %s, %s %s.", owner.Name, explain.Endpoint(e), e.Why())
		if past := owner.pastOf(s.claim.Frontend, e.Addr); !past.since.IsZero() {
			line += " It " + past.period() + "."
		}
		lines = append(lines, line)
	}
	for _, r := range s.reals {
		if r.past.state == stateWarming || r.past.state == stateDraining {
			name := explain.Endpoint(plan.Endpoint{Addr: r.Addr, Origin: &r.endpoint})
			lines = append(lines, fmt.Sprintf("In %s, %s %s: %s.", owner.Name, name, r.past.period(), r.past.reason))
		}
	}
	if failed := owner.failedWrite(); failed != nil {
		lines = append(lines, fmt.Sprintf("In %s, a write to the kernel %s", owner.Name, explain.Failure(*failed)))
	}
	return lines
}

// remarks lists what is unusual about a virtual server.
func (s *virtualServer) remarks() []string {
	remarks := explain.Extras(plan.WithoutPoolFlag(s.Key, s.Settings))
	if frontend := s.claim.Frontend; frontend != nil {
		remarks = append(remarks, s.claim.poolRemarks()...)
		if frontend.Local {
			remarks = append(remarks, "policy Local")
		}
		remarks = append(remarks, forwardingRemarks(frontend)...)
		switch frontend.Verdict {
		case plan.Refuse:
			remarks = append(remarks, "refuses: no endpoint")
		case plan.Drop:
			remarks = append(remarks, "drops: no endpoint here")
		case plan.Forward:
		}
	}
	return remarks
}

func number[N uint32 | uint64](n N) string { return strconv.FormatUint(uint64(n), 10) }
