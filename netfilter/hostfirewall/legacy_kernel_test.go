//go:build kernel

package hostfirewall

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// ownLock gives us and iptables a lock file of the test's own.
func ownLock(t *testing.T) {
	legacy.LockPath = filepath.Join(t.TempDir(), "xtables.lock")
	t.Setenv("XTABLES_LOCKFILE", legacy.LockPath)
}

func TestWithoutTheLockOnlyDroppedRepliesAreAnError(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	legacy.LockPath = filepath.Join(t.TempDir(), "absent")
	const replies = "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
	for rules, blocked := range map[string]bool{
		"":                            false,
		":FORWARD DROP":               true,
		"-A FORWARD -j REJECT":        true,
		"-A FORWARD -p udp -j REJECT": false,
		"-A FORWARD -j DROP;-A FORWARD " + replies:                                            true,
		":FORWARD DROP;-A FORWARD -j ACCEPT":                                                  false,
		":FORWARD DROP;-A INPUT " + replies:                                                   true,
		":FORWARD DROP;-A FORWARD -m conntrack ! --ctstate RELATED,ESTABLISHED -j ACCEPT":     true,
		":FORWARD DROP;-A FORWARD -m state --state RELATED,ESTABLISHED -j ACCEPT":             false,
		":FORWARD DROP;:ufw -;-A FORWARD -j ufw;-A ufw " + replies:                            false,
		":FORWARD DROP;:KUBE-FORWARD -;-A FORWARD -j KUBE-FORWARD;-A KUBE-FORWARD " + replies: true,
	} {
		testutil.Run(t, "echo '*filter;:FORWARD ACCEPT;"+rules+";COMMIT' | tr ';' '\\n' | iptables-legacy-restore")
		err := CheckLegacyForward()
		if (err != nil) != blocked {
			t.Errorf("%q: CheckLegacyForward() = %v", rules, err)
		} else if blocked {
			_, command, _ := strings.Cut(err.Error(), " with: ")
			testutil.Run(t, command)
			if err := CheckLegacyForward(); err != nil {
				t.Errorf("%q, and then the command: CheckLegacyForward() = %v", rules, err)
			}
		}
	}
	if _, err := os.Stat(legacy.LockPath); err == nil {
		t.Error("a lock file was made")
	}
}

func TestAWriteWaitsForTheLock(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	ownLock(t)
	testutil.Run(t, "iptables-legacy -P FORWARD DROP")
	done := make(chan struct{})
	err := legacy.WithLock(func() error {
		go func() {
			defer close(done)
			if err := WriteLegacyAccepts(false); err != nil {
				t.Errorf("once the lock is free: %v", err)
			}
		}()
		select {
		case <-done:
			t.Error("the table was written while a neighbour had the lock")
		case <-time.After(200 * time.Millisecond):
		}
		testutil.Run(t, "XTABLES_LOCKFILE=$XTABLES_LOCKFILE.held iptables-legacy -N NEIGHBOUR")
		return nil
	})
	<-done
	if err != nil {
		t.Fatal(err)
	}

	legacy.LockPath += ".absent"
	err = RemoveLegacyAccepts()
	if err == nil {
		t.Fatal("without the lock, RemoveLegacyAccepts has no error")
	}
	_, command, _ := strings.Cut(err.Error(), " with: ")
	if got := testutil.Run(t, command+"; iptables-legacy -S | grep -v '^-P'"); got != "-N NEIGHBOUR" {
		t.Errorf("after %s the table holds\n%s", command, got)
	}
}

func TestThePollerSeesARuleMoveBehindOurJump(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	ownLock(t)
	const deny = " FORWARD -s 192.0.2.1 -j DROP"
	testutil.Run(t, "iptables-legacy -P FORWARD DROP; iptables-legacy -A"+deny)
	if err := WriteLegacyAccepts(false); err != nil {
		t.Fatal(err)
	}
	var poller LegacyPoller
	for _, step := range []struct {
		line    string
		changed bool
	}{
		{"true", true},
		{"iptables-legacy -N NEIGHBOUR", false},
		{"iptables-legacy -D" + deny + "; iptables-legacy -A" + deny, true},
		{"true", false},
	} {
		testutil.Run(t, step.line)
		if got := poller.Changed(); got != step.changed {
			t.Errorf("after %s: Changed() = %v", step.line, got)
		}
	}
}
