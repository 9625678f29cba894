//go:build kernel

package ipvs

import (
	"errors"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// Debian builds IPVS with all its parts.
func TestFeaturesOfAWholeIPVS(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	c, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if err := errors.Join(c.CheckIPv6(), CheckSCTP(), c.trySchedulerInIPv4("rr")); err != nil {
		t.Error(err)
	}
	if err := c.trySchedulerInIPv4("absent"); !errors.Is(err, ErrNoScheduler) {
		t.Errorf("got %v, want ErrNoScheduler", err)
	}
	if left, err := c.VirtualServers(); err != nil || len(left) > 0 {
		t.Errorf("the trials have left %v (%v)", left, err)
	}
}
