package dump

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
)

// This file has both sides of --status: the running proxy makes the document, and the dump prints it.

// status returns the proxy's state. It answers even before the first sync and during a long one, but without the Services.
func (s *Server) status(ctx context.Context) *output.Status {
	sum, err := s.Proxier.ViewSummary(ctx)
	health := s.Proxier.Status()
	status := &output.Status{
		Node: s.Config.NodeName, Version: s.Version, Ready: health.Ready, Healthy: health.Healthy,
		View:     output.NewFreshness(output.SourceProxy, s.Store.Age()),
		Services: sum.Services, VirtualServers: sum.VirtualServers, Endpoints: sum.Endpoints,
	}
	if err != nil {
		status.ViewMissing = err.Error()
	}
	for _, name := range slices.SortedFunc(maps.Keys(sum.Ejected), cluster.Name.Compare) {
		status.Ejections = append(status.Ejections, output.ServiceEjections{Namespace: name.Namespace, Name: name.Name, Endpoints: sum.Ejected[name]})
	}
	for _, name := range slices.SortedFunc(maps.Keys(sum.FailedWrites), cluster.Name.Compare) {
		failed := failedWriteOf(new(sum.FailedWrites[name]))
		status.FailedWrites = append(status.FailedWrites, output.ServiceFailedWrite{Namespace: name.Namespace, Name: name.Name, FailedWrite: failed})
	}
	return status
}

// showStatus asks the running proxy for its state, and prints that. It reads neither the kernel nor the cluster.
func (c *command) showStatus(ctx context.Context, out io.Writer) error {
	err := c.proxy.exchange(ctx, request{StatusOnly: true}, func(m *message) error {
		c.status = m.Status
		return nil
	})
	switch {
	case errors.Is(err, errNoProxy):
		return fmt.Errorf("--status needs a running proxy, but no proxy has a socket in %s. The proxy has stopped, is waiting for another proxy to stop, or cannot write to that folder", c.proxy.dir)
	case err != nil:
		return fmt.Errorf("ask the running proxy: %w", err)
	case c.format == formatJSON:
		// gob turns an empty list into nil, which JSON would print as null.
		c.status.Ejections = append([]output.ServiceEjections{}, c.status.Ejections...)
		c.status.FailedWrites = append([]output.ServiceFailedWrite{}, c.status.FailedWrites...)
		return writeDocument(out, *c.status)
	default:
		c.writeStatus(out, c.status)
		return nil
	}
}

func (c *command) writeStatus(out io.Writer, status *output.Status) {
	c.writeWarning(out)
	var g grid
	g.add(bold, "NODE", "VERSION", "READY", "HEALTHY", "SERVICES", "VIRTUAL SERVERS", "ENDPOINTS")
	counts := []string{fmt.Sprint(status.Services), fmt.Sprint(status.VirtualServers), fmt.Sprint(status.Endpoints)}
	if status.ViewMissing != "" {
		counts = []string{"-", "-", "-"}
	}
	g.add(plain, append([]string{status.Node, status.Version, fmt.Sprint(status.Ready), fmt.Sprint(status.Healthy)}, counts...)...)
	g.write(out, c.screen.colour)
	if status.ViewMissing != "" {
		writeLine(out, "The running proxy did not send its view of the cluster: "+status.ViewMissing)
	}
	for _, e := range status.Ejections {
		writeLine(out, fmt.Sprintf("In %s/%s, outlier detection has ejected %d of the endpoints.", e.Namespace, e.Name, e.Endpoints))
	}
	for _, w := range status.FailedWrites {
		writeLine(out, fmt.Sprintf("In %s/%s, a write to the kernel %s", w.Namespace, w.Name, explain.Failure(w.FailedWrite)))
	}
	c.writeAge(out)
}
