//go:build kernel

package xtables

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

// ownLock gives us and iptables a lock file of the test's own.
func ownLock(t *testing.T) {
	lockPath = filepath.Join(t.TempDir(), "xtables.lock")
	t.Setenv("XTABLES_LOCKFILE", lockPath)
}

// inBoth runs a line for each family, with its program in place of %.
func inBoth(t *testing.T, line string) string {
	t.Helper()
	return testutil.Run(t, strings.ReplaceAll(line, "%", ipv4.program)+"\n"+strings.ReplaceAll(line, "%", ipv6.program))
}

func TestWithoutTheLockOnlyDroppedRepliesAreAnError(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	lockPath = filepath.Join(t.TempDir(), "absent")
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
		err := CheckAccepts()
		if (err != nil) != blocked {
			t.Errorf("%q: CheckAccepts() = %v", rules, err)
		} else if blocked {
			_, command, _ := strings.Cut(err.Error(), " with: ")
			testutil.Run(t, command)
			if err := CheckAccepts(); err != nil {
				t.Errorf("%q, and then the command: CheckAccepts() = %v", rules, err)
			}
		}
	}
	if _, err := os.Stat(lockPath); err == nil {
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
	err := withLock(func() error {
		go func() {
			defer close(done)
			if err := WriteAccepts(false); err != nil {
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

	lockPath += ".absent"
	err = RemoveAccepts()
	if err == nil {
		t.Fatal("without the lock, RemoveAccepts has no error")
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
	if err := WriteAccepts(false); err != nil {
		t.Fatal(err)
	}
	var poller FilterPoller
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

func TestInspectReturnsWhatItCanRead(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	ownLock(t)
	inBoth(t, "% -t nat -N NEIGHBOUR; % -P INPUT ACCEPT")
	for broken := range families {
		level := families[broken].level
		families[broken].level = unix.SOL_UDP // which has no such option
		states, err := Inspect()
		families[broken].level = level
		if err == nil || !strings.Contains(err.Error(), "table nat of "+families[broken].program) {
			t.Errorf("Inspect() fails with %v, want the table's name", err)
		}
		if !slices.ContainsFunc(states, func(s State) bool { return s.Program == families[1-broken].program && s.Mentions("NEIGHBOUR") }) {
			t.Errorf("the tables of %s hide those of the other family", families[broken].program)
		}
	}
}
