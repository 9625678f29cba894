//go:build kernel

package netfilter

import (
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/hostfirewall"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// iptables runs lines of shell for one backend, with its programs in place of %.
type iptables struct {
	t       *testing.T
	backend string
}

// inEachBackend runs a test in a network namespace of its own for each backend of iptables.
func inEachBackend(t *testing.T, test func(*testing.T, iptables)) {
	for _, backend := range []string{"nft", "legacy"} {
		t.Run(backend, func(t *testing.T) {
			if testutil.Isolate(t) {
				test(t, iptables{t, backend})
			}
		})
	}
}

func (i iptables) ipv4(line string) string {
	i.t.Helper()
	return testutil.Run(i.t, strings.ReplaceAll(line, "%", "iptables-"+i.backend))
}

func (i iptables) both(line string) string {
	i.t.Helper()
	return testutil.Run(i.t, strings.ReplaceAll(line, "%", "iptables-"+i.backend)+"\n"+strings.ReplaceAll(line, "%", "ip6tables-"+i.backend))
}

// wantChain wants the rules of a built-in chain in IPv4, with "ours" for our jump.
func (i iptables) wantChain(name, when string, want ...string) {
	i.t.Helper()
	listed := i.ipv4("% -S " + name + " | sed -n 's/^-A " + name + " //p'")
	got := strings.ReplaceAll(listed, "-j "+hostfirewall.AcceptChain, "ours")
	if want := strings.Join(want, "\n"); got != want {
		i.t.Errorf("%s, %s holds\n%s\nwant\n%s", when, name, got, want)
	}
}

const ourRules = `-A INPUT -j IPVS-PROXY-ACCEPT
-A FORWARD -j IPVS-PROXY-ACCEPT
-A IPVS-PROXY-ACCEPT -m mark --mark 0x1058/0x3078 -j ACCEPT
-A IPVS-PROXY-ACCEPT -m connmark --mark 0x1058/0xffff -j ACCEPT`

func TestAcceptsExistOnlyWhileAChainDrops(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c := installed(t)
		if made := testutil.Run(t, "cat /proc/net/ip*_tables_names; nft list tables | grep filter || true"); made != "" {
			t.Fatalf("looking has made the tables %s", made)
		}
		run.both(`%-restore -c <<END
*filter
:INPUT ACCEPT [1:2]
:FORWARD ACCEPT [3:4]
:OUTPUT ACCEPT [5:6]
:DOCKER - [0:0]
:ufw - [0:0]
[7:8] -A INPUT -i eth9 -j ufw
[9:10] -A INPUT -p tcp
[11:12] -A FORWARD -g DOCKER
[13:14] -A ufw -p udp -m limit --limit 3/min -j DOCKER
COMMIT
END`)
		const save = "%-save -c | grep -v '^#' | grep -v '^:[IFO]'"
		before := run.both(save)
		wantNone := func(when string) {
			t.Helper()
			if got := run.both(save); got != before {
				t.Errorf("%s, the tables hold\n%s\nwant\n%s", when, got, before)
			}
		}
		wantNoMarking := func(when string) {
			t.Helper()
			wantIntact(t, c, true, when)
			wantNone(when)
			if table := testutil.Run(t, "nft list table ip "+TableName); strings.Contains(table, "chain accept-") {
				t.Errorf("%s, our table marks packets:\n%s", when, table)
			}
		}
		wantNoMarking("under ACCEPT")

		run.both("% -P INPUT DROP; % -P FORWARD DROP")
		wantDifferences(t, c, true, "before the audit")
		wantIntact(t, c, true, "under DROP")
		wantDifferences(t, c, false, "under DROP")
		if got := run.both("% -S | grep '^-A.*IPVS'"); got != ourRules+"\n"+ourRules {
			t.Errorf("under DROP, our rules are\n%s", got)
		}
		if others := run.both(save + " | grep -v IPVS-PROXY"); others != before {
			t.Errorf("beside ours, the tables hold\n%s\nwant\n%s", others, before)
		}
		testutil.Run(t, "nft list ruleset >/dev/null && nft --json list ruleset >/dev/null")

		run.both("% -P INPUT ACCEPT; % -P FORWARD ACCEPT")
		wantDifferences(t, c, true, "under ACCEPT again")
		wantNoMarking("under ACCEPT again")

		run.both("% -P FORWARD DROP")
		wantIntact(t, c, true, "under DROP again")
		must(t, c.Uninstall(), hostfirewall.RemoveLegacyAccepts())
		wantNone("once removed")
	})
}

func TestOurJumpMovesBehindEveryDenyAndThatIsNoRepair(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		const deny, reject, allow = "-s 192.0.2.1/32 -j DROP", "-j REJECT --reject-with icmp-host-prohibited", "-i eth9 -j ACCEPT"
		run.ipv4("% -N ENGINE; % -P INPUT DROP; % -A FORWARD " + reject)
		c := installed(t)
		for _, step := range []struct {
			line, chain string
			want        []string
		}{
			{"% -A INPUT " + deny, "INPUT", []string{deny, "ours"}},
			{"% -A INPUT " + allow, "INPUT", []string{deny, "ours", allow}},
			{"% -A INPUT -j ENGINE", "INPUT", []string{deny, allow, "-j ENGINE", "ours"}},
			{"% -A INPUT -j DROP", "INPUT", []string{deny, allow, "-j ENGINE", "-j DROP", "ours"}},
			{"% -I INPUT -j IPVS-PROXY-ACCEPT", "INPUT", []string{deny, allow, "-j ENGINE", "-j DROP", "ours"}},
			{"% -P INPUT ACCEPT", "INPUT", []string{deny, allow, "-j ENGINE", "-j DROP"}},
			{"true", "FORWARD", []string{"ours", reject}},
			{"% -I FORWARD 2 -j ENGINE", "FORWARD", []string{"-j ENGINE", "ours", reject}},
			{"%-save -t filter | %-restore", "FORWARD", []string{"-j ENGINE", "ours", reject}},
			{"% -A FORWARD " + deny, "FORWARD", []string{"-j ENGINE", "ours", reject, deny}},
		} {
			run.ipv4(step.line)
			wantIntact(t, c, true, "after "+step.line)
			run.wantChain(step.chain, "after "+step.line, step.want...)
			wantDifferences(t, c, false, "after "+step.line)
		}
	})
}

func TestDamageToOurAcceptsIsRepaired(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		run.both("% -P INPUT DROP; % -P FORWARD DROP")
		c := installed(t)
		whole := run.both("% -S")
		for damage, counts := range map[string]bool{
			"% -D INPUT -j IPVS-PROXY-ACCEPT":    true,
			"% -F FORWARD":                       true,
			"% -F IPVS-PROXY-ACCEPT":             true,
			"% -F; % -X":                         true,
			"% -R IPVS-PROXY-ACCEPT 1 -j ACCEPT": false, // it looks like a rule that iptables-restore has encoded anew
		} {
			run.both(damage)
			wantDifferences(t, c, counts, "after "+damage)
			wantIntact(t, c, !counts, "after "+damage)
			if got := run.both("% -S"); got != whole {
				t.Errorf("after %s, the tables hold\n%s\nwant\n%s", damage, got, whole)
			}
		}
	})
}

// At boot there is no ipset, and no table of ours.
func TestASavedFirewallLoadsAtBoot(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		run.both("% -P INPUT DROP; % -P FORWARD DROP")
		installed(t)
		if got := run.both("%-save | unshare --net sh -c '%-restore && % -S' | grep '^-A'"); got != ourRules+"\n"+ourRules {
			t.Errorf("the loaded firewall holds\n%s", got)
		}
	})
}

func TestTheRulesOfEarlierReleasesAreReplaced(t *testing.T) {
	inEachBackend(t, func(t *testing.T, run iptables) {
		c := installed(t)
		run.ipv4(`%-restore <<END
*filter
:INPUT DROP
:FORWARD DROP
:IPVS-PROXY-CLIENTS -
:IPVS-PROXY-FORWARD -
:IPVS-PROXY-INPUT -
:IPVS-PROXY-PORTS -
-A INPUT -j IPVS-PROXY-INPUT
-A INPUT -j IPVS-PROXY-CLIENTS
-A FORWARD -j IPVS-PROXY-FORWARD
-A IPVS-PROXY-CLIENTS -s 10.244.0.0/16 -g IPVS-PROXY-PORTS
-A IPVS-PROXY-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT
-A IPVS-PROXY-PORTS -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT
COMMIT
END`)
		if run.backend == "legacy" {
			run.ipv4("% -I FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -m comment --comment 'added by ipvs-proxy' -j ACCEPT")
		}
		must(t, c.Install(testConfig))
		if got := run.ipv4("% -S | grep -v '^-P'"); got != "-N IPVS-PROXY-ACCEPT\n"+ourRules {
			t.Errorf("the table holds\n%s", got)
		}
	})
}

func TestAMissingLockIsReportedOnceAndStopsNothingElse(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	// This thread alone gets an empty /run, as in a container.
	runtime.LockOSThread()
	must(t, unix.Unshare(unix.CLONE_NEWNS))
	must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	must(t, unix.Mount("run", "/run", "tmpfs", 0, ""))
	run := iptables{t, "legacy"}
	run.ipv4("% -P INPUT DROP; rm /run/xtables.lock")
	c := installed(t)
	_, err := audit(c)
	if !legacy.IsNoLock(err) {
		t.Fatalf("audit() fails with %v, want the lock", err)
	}
	wantStatus(t, c, InPlace, "once reported")
	wantDifferences(t, c, true, "without our rules")

	_, command, _ := strings.Cut(err.Error(), " with: ")
	testutil.Run(t, command+"; rm /run/xtables.lock")
	wantIntact(t, c, true, "after the command")
	wantDifferences(t, c, false, "after the command")
}
