//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

const halfClosePort = 8101

// ipvsTimers returns the seconds that IPVS has left for each connection to halfClosePort, by state.
func ipvsTimers(s *rig.Scenario, t *testing.T) map[string][]int {
	const realPortField, stateField, expiresField = 6, 7, 8
	timers := map[string][]int{}
	for line := range strings.Lines(s.Run(s.Node1.Host, "cat /proc/net/ip_vs_conn")) {
		fields := strings.Fields(line)
		if fields[realPortField] != fmt.Sprintf("%04X", halfClosePort) {
			continue
		}
		seconds, err := strconv.Atoi(fields[expiresField])
		must(t, err)
		timers[fields[stateField]] = append(timers[fields[stateField]], seconds)
	}
	return timers
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns both ends of a new connection.
func connect(t *testing.T, from *rig.Host, target rig.Target, listener *net.TCPListener) (client, server *net.TCPConn) {
	must(t, from.Do(func() error {
		dialer := net.Dialer{Timeout: 5 * time.Second, KeepAlive: -1}
		conn, err := dialer.Dial("tcp", target.AddrPort().String())
		client, _ = conn.(*net.TCPConn)
		return err
	}))
	t.Cleanup(func() { client.Close() })
	must(t, listener.SetDeadline(time.Now().Add(5*time.Second)))
	server, err := listener.AcceptTCP()
	must(t, err)
	t.Cleanup(func() { server.Close() })
	must(t, server.SetKeepAlive(false))
	return client, server
}

// IPVS would forget these connections after one or two minutes of silence (moby#29655).
// The proxy refreshes them at its start and then every 40 s, so a restart spares this scenario the wait.
func TestHalfClosedConnectionsStayInIPVS(t *testing.T) {
	s := rig.Begin(t)
	web := balancerOf(s, "web", s.FarA).WithPort("slow", corev1.ProtocolTCP, halfClosePort, halfClosePort)
	s.Apply(web)
	waitBalancerBound(s, s.Node1, web)
	var listener *net.TCPListener
	must(t, s.FarA.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp", &net.TCPAddr{Port: halfClosePort})
		return err
	}))
	defer listener.Close()
	addNeighbourTable(s, s.Node1, `chain leaving { type filter hook postrouting priority 200; tcp doff 0 counter; }`)

	type halfClosed struct{ closed, open *net.TCPConn }
	var connections []halfClosed
	for _, family := range rig.Families {
		for _, from := range threeClients(s) {
			client, server := connect(t, from, web.LoadBalancerIP().In(family).At(halfClosePort), listener)
			connections = append(connections, halfClosed{closed: client, open: server})
		}
		client, server := connect(t, s.Client, web.ClusterIP().In(family).At(halfClosePort), listener)
		connections = append(connections, halfClosed{closed: server, open: client})
	}
	s.Stop(s.Node1)
	for _, c := range connections {
		must(t, c.closed.CloseWrite())
	}

	// longestSilence returns how long ago IPVS last saw a packet, for the connection where that is longest.
	longestSilence := func() (longest time.Duration) {
		timers := ipvsTimers(s, t)
		if len(timers["CLOSE_WAIT"])+len(timers["FIN_WAIT"]) != len(connections) {
			t.Fatalf("IPVS has %v, want %d half-closed connections", timers, len(connections))
		}
		for state, timeout := range map[string]int{"CLOSE_WAIT": 60, "FIN_WAIT": 120} {
			for _, left := range timers[state] {
				longest = max(longest, time.Duration(timeout-left)*time.Second)
			}
		}
		return longest
	}
	s.Eventually(func() error {
		if longestSilence() < 4*time.Second {
			return fmt.Errorf("IPVS's timers do not run: %v", ipvsTimers(s, t))
		}
		return nil
	})
	restarted := time.Now()
	s.Start(s.Node1)
	s.Eventually(func() error {
		if silence := longestSilence(); silence > time.Since(restarted)+time.Second {
			return fmt.Errorf("a connection has had no refresh for %v", silence)
		}
		return nil
	})
	if table := s.Run(s.Node1.Host, "nft list table inet neighbour"); !strings.Contains(table, "packets 0 ") {
		t.Errorf("a refresh has left the node:\n%s", table)
	}

	for _, c := range connections {
		_, err := io.WriteString(c.open, "done")
		must(t, err)
		must(t, c.open.Close())
		must(t, c.closed.SetDeadline(time.Now().Add(5*time.Second)))
		if got, err := io.ReadAll(c.closed); string(got) != "done" {
			t.Errorf("%s got %q, %v", c.closed.LocalAddr(), got, err)
		}
	}
	// In this state IPVS lets a connection expire, and schedules its port anew.
	if timers := ipvsTimers(s, t); len(timers["TIME_WAIT"]) != len(connections) {
		t.Errorf("after the close IPVS has %v, want all in TIME_WAIT", timers)
	}
}
