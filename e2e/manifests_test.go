//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestManifestsFollowEdits(t *testing.T) {
	rig.Slow(t)
	s := rig.BeginBare(t)
	dir := t.TempDir()
	web := s.Service("web").WithEndpoints(rig.Ready(s.FarA))
	path := s.WriteFile(dir, "web.yaml", s.YAML(web.Objects()...))
	s.Start(s.Node2, rig.Manifests(dir))
	s.Reaches(s.FarClient, web.ClusterIP(), s.FarA)

	s.WriteFile(dir, "web.yaml", s.YAML(web.WithEndpoints(rig.Ready(s.FarB)).Objects()...))
	s.Sync()
	s.Reaches(s.FarClient, web.ClusterIP(), s.FarB)

	// A writer pauses, for longer than any hold, after a part that parses.
	flow := s.Hold(s.FarClient, web.ClusterIP(), s.FarB)
	writer, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	_, firstErr := writer.WriteString("# Generated\n---\n")
	s.Logs(s.Node2, `open for writing`)
	s.Sync()
	s.StaysOn(s.FarB, flow)
	_, restErr := writer.WriteString(s.YAML(web.Objects()...))
	if err := errors.Join(firstErr, restErr, writer.Close()); err != nil {
		t.Fatal(err)
	}
	s.Sync()

	s.WriteFile(dir, "web.yaml", "kind: Service\nmetadata:\n  name: web\n\tspec: {}\n")
	s.Logs(s.Node2, `web\.yaml(:|.*line )[34]\b`)
	s.Sync()
	s.Reaches(s.FarClient, web.ClusterIP(), s.FarB)

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	s.Eventually(func() error {
		if traces := s.Traces(s.Node2, web); len(traces) > 0 {
			return fmt.Errorf("the removed file has left %q", traces)
		}
		return nil
	})
}

func TestManifestsAsPeopleWriteThem(t *testing.T) {
	const (
		typedYAML = `# No namespace, protocol, port name or conditions.
apiVersion: apps/v1
kind: Deployment
metadata: {name: typed}
---
apiVersion: v1
kind: Service
metadata: {name: typed}
spec: {clusterIP: %s, ports: [{port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: typed, labels: {kubernetes.io/service-name: typed}}
addressType: IPv4
ports: [{port: 8080}]
endpoints: [{addresses: [%s]}]
`
		byteOrderMark = "\ufeff"
	)
	s := rig.BeginBare(t)
	dir := t.TempDir()
	typed := s.Service("typed")
	listed := s.Service("listed").AsNodePort().WithEndpoints(rig.Ready(s.FarB))
	text := fmt.Sprintf(typedYAML, typed.ClusterIP().Addrs.V4, s.FarA.Addrs.V4)
	s.WriteFile(dir, "typed.yml", byteOrderMark+strings.ReplaceAll(text, "\n", "\r\n"))
	items, err := json.Marshal(append(listed.Objects(), s.Node2.Object()))
	if err != nil {
		t.Fatal(err)
	}
	s.WriteFile(dir, "list.json", fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": %s}`, items))

	s.Start(s.Node2, rig.Manifests(dir))

	s.Reaches(s.FarClient, typed.ClusterIP(), s.FarA)
	s.Reaches(s.Outside, listed.NodePort(s.Node2), s.FarB)
}
