//go:build cluster

package cluster

import (
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/cluster/tally"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// A client keeps connecting to the Service web, and holds a connection to steady.
type client struct {
	name   string
	output func() (string, error)
	// forgiven is the number of failures that do not fail the test.
	forgiven int
}

// load is the clients that run until the end of the test.
type load []client

// startLoad starts a pod that uses the ClusterIPs, and a process outside the
// node that uses the NodePorts.
func (l *lab) startLoad(t *testing.T) load {
	for _, address := range []string{"10.96.0.80:80", "10.96.0.81:80", nodeAddress + ":30080", nodeAddress + ":30081"} {
		eventually(t, func() error {
			_, err := l.askFromNode(address)
			return err
		})
	}
	l.kubectl(t, "apply -f testdata/client.yaml")
	l.kubectl(t, "wait --for=condition=Ready pod/client --timeout=-1s")
	cmd := exec.Command(l.path("workload"), "load", nodeAddress+":30080", nodeAddress+":30081")
	outside, err := process.Start(l.plane.Namespace(), cmd, l.path("outside.log"))
	must(t, err)
	t.Cleanup(outside.Kill)
	return load{
		{name: "pod to ClusterIP", output: func() (string, error) { return l.try("kubectl", "logs", "client", "--tail=1") }},
		{name: "outside to NodePort", output: func() (string, error) { return process.Tail(outside.Output(), 1), nil }},
	}
}

// read waits for the client's next tally that can be read.
func (c client) read(t *testing.T) (count tally.Tally) {
	t.Helper()
	eventually(t, func() error {
		line, err := c.output()
		if err == nil && json.Unmarshal([]byte(line), &count) != nil {
			err = fmt.Errorf("%s printed no tally: %q", c.name, line)
		}
		return err
	})
	return count
}

// tally is like read, but fails the test if the client has seen a failure.
func (c client) tally(t *testing.T) tally.Tally {
	t.Helper()
	count := c.read(t)
	if count.Failed > c.forgiven {
		t.Fatalf("%s: %d failures, %d forgiven, first:\n%s", c.name, count.Failed, c.forgiven, strings.Join(count.Failures, "\n"))
	}
	return count
}

// forgiveFailures waits until each client gets answers again, and logs the failures up to then. Later ones fail the test.
func (clients load) forgiveFailures(t *testing.T) {
	t.Helper()
	for i, c := range clients {
		before := c.read(t)
		eventually(t, func() error {
			now := c.read(t)
			if maps.Equal(now.Answers, before.Answers) {
				return fmt.Errorf("%s gets no answers: %+v", c.name, now)
			}
			clients[i].forgiven = now.Failed
			t.Logf("%s: %d failures so far: %q", c.name, now.Failed, now.Failures)
			return nil
		})
	}
}

// flows waits until each client has had more answers from this version of web,
// and on its held connection. No connection may have failed so far.
func (clients load) flows(t *testing.T, version string) {
	t.Helper()
	const more = 20
	for _, c := range clients {
		before := c.tally(t)
		eventually(t, func() error {
			now := c.tally(t)
			if now.Answers[version] < before.Answers[version]+more || now.Held < before.Held+more {
				return fmt.Errorf("%s went from %+v to %+v; want %d more answers from %s", c.name, before, now, more, version)
			}
			t.Logf("%s: new connections %v, answers on the held one %d, failures %d", c.name, now.Answers, now.Held, now.Failed)
			return nil
		})
	}
}
