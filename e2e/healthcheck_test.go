//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func checkedService(s *rig.Scenario, port uint16, backends ...*rig.Host) *rig.Service {
	return balancerOf(s, "checked", backends...).With(policyExternalLocal).
		With(func(svc *corev1.Service) { svc.Spec.HealthCheckNodePort = int32(port) })
}

func TestHealthCheckFollowsLocalEndpoints(t *testing.T) {
	const port = 30900
	s := rig.Begin(t)
	web := checkedService(s, port, s.PodA, s.PodB, s.FarA)
	want := func(status, endpoints int) {
		t.Helper()
		for _, from := range threeClients(s) {
			for _, target := range append(s.Node1.Addrs.At(port).BothFamilies(), web.LoadBalancerIP().At(port)) {
				body := s.Responds(from, target, "/any/path", status)
				var got struct {
					Service        struct{ Name string }
					LocalEndpoints int
				}
				if err := json.Unmarshal(body, &got); err != nil || got.Service.Name != "checked" || got.LocalEndpoints != endpoints {
					t.Fatalf("%s to %s: %s (%v), want %d local endpoints", from, target, body, err, endpoints)
				}
			}
		}
	}
	s.Apply(web)
	want(http.StatusOK, 2)

	s.SetEndpoints(web, rig.Terminating(s.PodA), rig.Ready(s.FarA))
	want(http.StatusServiceUnavailable, 0)
	s.Expect(rig.From(s.Outside, web.LoadBalancerIP()).Reaches(s.PodA).As(s.Outside))

	s.Delete(web.Object())
	s.Eventually(func() error { // the listener closes beside the loop
		if listening := s.Run(s.Node1.Host, "ss -Hltn sport = :%d", port); listening != "" {
			return fmt.Errorf("still listening: %s", listening)
		}
		return nil
	})
	s.Refused(s.Outside, s.Node1.Addrs.At(port))
}

func TestHealthCheckPortThatIsTakenIsRetried(t *testing.T) {
	s := rig.Begin(t)
	var squatter net.Listener
	if err := s.Node1.Do(func() (err error) { squatter, err = net.Listen("tcp", ":30901"); return err }); err != nil {
		t.Fatal(err)
	}
	defer squatter.Close()
	web := checkedService(s, 30901, s.PodA)
	s.Apply(web)
	s.Logs(s.Node1, `30901.*address already in use`)
	s.Reaches(s.Outside, web.LoadBalancerIP(), s.PodA)

	squatter.Close()
	s.Responds(s.Outside, s.Node1.Addrs.At(30901), "/", http.StatusOK)
}
