//go:build e2e

package e2e

import (
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
