package rig

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	// loadPause is a client's pause after each request. It bounds the client's rate.
	loadPause = 200 * time.Millisecond
	// loadPatience is how long a client waits to connect, and then for an answer.
	loadPatience = 10 * time.Second
	lossesShown  = 20
)

// A Load is a group of clients that run in the background and never retry. At the end
// of the scenario the Load logs their counts, and fails the test if any request was lost.
type Load struct {
	s     *Scenario
	began time.Time

	mu           sync.Mutex
	clients      []*loadClient
	activity     string
	fresh, held  map[corev1.Protocol]int // connections made
	heldRequests int
	slowest      time.Duration
	losses       []string
}

type loadClient struct {
	requests int // finished, whether answered or lost
	stop     func()
}

// NewLoad returns a Load with no clients yet.
func (s *Scenario) NewLoad() *Load {
	l := &Load{s: s, began: time.Now(), fresh: map[corev1.Protocol]int{}, held: map[corev1.Protocol]int{}}
	s.t.Cleanup(func() { l.Stop(); l.report() })
	return l
}

// During names the scenario's current activity. The report of a lost request quotes that name.
func (l *Load) During(activity string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.activity = activity
}

// Repeat adds a client that opens one connection after another.
func (l *Load) Repeat(from *Host, target Target) {
	l.start(fmt.Sprintf("a new connection from %s to %s", from, target), func() error {
		l.mu.Lock()
		l.fresh[target.Protocol]++
		l.mu.Unlock()
		flow, err := from.dial(target, loadPatience)
		if err != nil {
			return err
		}
		defer flow.Close()
		_, err = flow.ask(loadPatience)
		return err
	}, func() {})
}

// Hold adds a client that keeps asking on one flow, which must stay on its
// backend. The flow lasts until release or Stop is called, or until it is lost.
func (l *Load) Hold(from *Host, target Target) (release func()) {
	var flow *Flow
	var backend netip.AddrPort
	hangUp := func() {
		if flow != nil {
			flow.Close()
		}
		flow = nil
		backend = netip.AddrPort{}
	}
	return l.start(fmt.Sprintf("a held connection from %s to %s", from, target), func() (err error) {
		l.mu.Lock()
		l.heldRequests++
		if flow == nil {
			l.held[target.Protocol]++
		}
		l.mu.Unlock()
		if flow == nil {
			if flow, err = from.dial(target, loadPatience); err != nil {
				return err
			}
		}
		answer, err := flow.ask(loadPatience)
		if err == nil && backend.IsValid() && answer.Backend != backend {
			err = fmt.Errorf("it moved from %s to %s", backend, answer.Backend)
		}
		backend = answer.Backend
		if err != nil {
			hangUp()
		}
		return err
	}, hangUp)
}

func (l *Load) start(what string, request func() error, finish func()) (stop func()) {
	quit := make(chan struct{})
	done := make(chan struct{})
	client := &loadClient{}
	client.stop = sync.OnceFunc(func() {
		close(quit)
		<-done
		l.mu.Lock()
		defer l.mu.Unlock()
		l.clients = slices.DeleteFunc(l.clients, func(c *loadClient) bool { return c == client })
	})
	l.mu.Lock()
	l.clients = append(l.clients, client)
	l.mu.Unlock()
	go func() {
		defer close(done)
		defer finish()
		for {
			l.record(client, what, request)
			select {
			case <-quit:
				return
			case <-time.After(loadPause):
			}
		}
	}()
	return client.stop
}

func (l *Load) record(client *loadClient, what string, request func() error) {
	l.mu.Lock()
	activity := l.activity
	began := time.Now()
	l.mu.Unlock()
	err := request()
	took := time.Since(began)

	l.mu.Lock()
	defer l.mu.Unlock()
	client.requests++
	if err == nil {
		l.slowest = max(l.slowest, took)
		return
	}
	l.losses = append(l.losses, fmt.Sprintf("at %s (%.1f s into the load), during %s: %s: %v",
		began.Format("15:04:05.000"), began.Sub(l.began).Seconds(), activity, what, err))
}

// Turns waits until each client has begun and finished n more requests.
// By then, every request that was in flight at the call has ended.
func (l *Load) Turns(n int) {
	l.s.t.Helper()
	goals := map[*loadClient]int{}
	l.mu.Lock()
	for _, client := range l.clients {
		goals[client] = client.requests + 1 + n
	}
	l.mu.Unlock()
	l.s.Eventually(func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		for client, goal := range goals {
			if client.requests < goal {
				return fmt.Errorf("a client of the load has not made %d more requests", n)
			}
		}
		return nil
	})
}

// Stop ends all clients, once their requests in flight have ended.
func (l *Load) Stop() {
	l.mu.Lock()
	clients := slices.Clone(l.clients)
	l.mu.Unlock()
	var group sync.WaitGroup
	for _, client := range clients {
		group.Go(client.stop)
	}
	group.Wait()
}

func (l *Load) report() {
	t := l.s.t
	made := 0
	for _, protocol := range Protocols {
		if n := l.fresh[protocol] + l.held[protocol]; n > 0 {
			made += n
			t.Logf("%s: %d short connections, %d held", protocol, l.fresh[protocol], l.held[protocol])
		}
	}
	t.Logf("%d requests on held connections; the slowest answer of all took %v", l.heldRequests, l.slowest.Round(time.Millisecond))
	t.Logf("connections: %d made, %d lost", made, len(l.losses))
	if made == 0 {
		t.Error("the load made no connection")
	}
	for _, loss := range l.losses[:min(len(l.losses), lossesShown)] {
		t.Error("lost " + loss)
	}
}
