package source

import (
	"os"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

func TestAManifestPastALimitKeepsItsLastVersion(t *testing.T) {
	dir := newTestDir(t)
	dir.write("a.yaml", serviceYAML("web", "10.0.0.1"))
	r := dir.start()
	r.awaitSynced(t, "web=10.0.0.1; peers []")

	changed := serviceYAML("web", "10.0.0.2")
	dir.write("a.yaml", changed+testutil.DeepYAML())
	r.awaitLog(t, "nested more than 64 levels deep")
	dir.write("a.yaml", changed+testutil.AliasBomb())
	r.awaitLog(t, "aliases expand to more than 8 MiB")
	must(t, os.Truncate(dir.path("a.yaml"), maxManifestBytes+1))
	r.awaitLog(t, "larger than the limit of 67108864 bytes")

	dir.write("b.yaml", serviceYAML("db", "10.0.0.4"))
	await(t, "db=10.0.0.4 web=10.0.0.1", r.servicesText)
}
