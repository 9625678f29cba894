package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestNodePortOnLocalhost(t *testing.T) {
	daemonOn := func(addr string) func(*scene) {
		return func(s *scene) { s.daemons = Daemons{{Addr: netip.MustParseAddrPort(addr), Protocol: ipvs.TCP}: true} }
	}
	for name, c := range map[string]struct {
		edit      func(*scene)
		steeredTo string // empty if there is no such frontend
	}{
		"the usual case":        {func(*scene) {}, "10.96.0.1:80"},
		"external policy Local": {func(s *scene) { s.service.ExternalLocal = true }, "10.96.0.1:80"},
		"internal policy Local": {func(s *scene) { s.service.InternalLocal = true }, "192.0.2.1:30080"},
		"no other address":      {func(s *scene) { s.options.NodePortCIDRs = prefixes("127.0.0.0/8") }, "10.96.0.1:80"},
		"not asked for":         {func(s *scene) { s.options.LocalhostNodePorts = false }, ""},
		"UDP":                   {func(s *scene) { s.service.Ports[0].Protocol = ipvs.UDP }, ""},
		"a daemon on localhost": {daemonOn("127.0.0.1:30080"), ""},
		"a daemon on the node":  {daemonOn("192.0.2.1:30080"), ""},
	} {
		s := newScene(func(s *scene) {
			s.options.LocalhostNodePorts = true
			s.service.Ports[0].NodePort = 30080
		}, c.edit)
		s.slice("10.0.2.1")
		lines := describe(s.plan())
		var steeredTo string
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "127.0.0.1") }); i >= 0 {
			_, steeredTo, _ = strings.Cut(lines[i], ">10.0.2.1:8080 steer ")
			steeredTo = cmp.Or(steeredTo, lines[i])
		}
		if steeredTo != c.steeredTo {
			t.Errorf("%s: localhost is steered to %q, want %q", name, steeredTo, c.steeredTo)
		}
	}
}
