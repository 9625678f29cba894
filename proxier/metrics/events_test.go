package metrics

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

func problem(service int, reason Reason, message string) Problem {
	name := fmt.Sprint("web", service)
	return Problem{Service: cluster.Name{Namespace: "default", Name: name}, UID: name, Reason: reason, Message: message}
}

func TestNodesShareEvents(t *testing.T) {
	for reason, want := range map[Reason]int{
		InvalidValue: 1, AddressConflict: 1, PortInUse: 8, WriteFailed: 8,
		TooLarge: 1, PortReserved: 8,
	} {
		names := map[string]bool{}
		for node := range 5000 {
			names[eventFor(problem(1, reason, "bad"), fmt.Sprint("node-", node)).Name] = true
		}
		if len(names) != want {
			t.Errorf("%s: 5,000 nodes store %d Events, want %d", reason, len(names), want)
		}
	}
	if eventFor(problem(1, InvalidValue, "a"), "n").Name == eventFor(problem(1, InvalidValue, "b"), "n").Name {
		t.Error("two bad values share an Event")
	}
}

func TestEachNodeHasItsOwnEvents(t *testing.T) {
	name := func(node string, reason Reason, message string) string {
		return eventFor(Problem{Reason: reason, Message: message}, node).Name
	}
	first := name("n1", NodeWriteFailed, "a")
	if first == name("n2", NodeWriteFailed, "a") || first != name("n1", NodeWriteFailed, "b") {
		t.Error("want one Event for each node, whatever the write that failed")
	}
	if name("n1", ConfigRefused, "a") == name("n1", ConfigRefused, "b") {
		t.Error("two refused edits share an Event")
	}
	if got := name(strings.Repeat("n", 253), NodeWriteFailed, "a"); len(got) > 253 || got[0] == '.' {
		t.Errorf("%q cannot name an Event", got)
	}
}

func TestMessageIsOneShortLine(t *testing.T) {
	got := eventFor(problem(1, PortInUse, "a\x1b\nbb"+strings.Repeat("é", 1024)), "n1").Message
	if !strings.HasPrefix(got, "On node n1: a  bbé") || len(got) != 1023 || !utf8.ValidString(got) {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

type countingSender struct {
	requests atomic.Int32
	err      error
}

func (s *countingSender) SendEvent(context.Context, cluster.Event) error {
	s.requests.Add(1)
	return s.err
}

func TestRequestsAreBounded(t *testing.T) {
	forbidden := apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("no role"))
	terminating := apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("going"))
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	for name, tc := range map[string]struct {
		services    int
		err         error
		after       time.Duration
		least, most int32
	}{
		"repeats are sent once":           {1, nil, 10 * time.Minute, 1, 1},
		"five, then one a minute":         {1000, nil, 10 * time.Minute, 13, 15},
		"the queue drops the rest":        {1000, nil, 5 * time.Hour, 64, 64},
		"a failure is tried three times":  {1, errors.New("down"), time.Hour, 3, 3},
		"forbidden stops all":             {10, forbidden, 59 * time.Minute, 1, 1},
		"a namespace's end stops no more": {10, terminating, 59 * time.Minute, 10, 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sender := &countingSender{err: tc.err}
				r := NewRecorder(sender, "n1", zap.NewNop())
				for i := range 3 * tc.services {
					r.Report(problem(i%tc.services, InvalidValue, "bad"))
				}
				go r.Run(t.Context())
				time.Sleep(tc.after)
				if got := sender.requests.Load(); got < tc.least || got > tc.most {
					t.Errorf("made %d requests, want %d to %d", got, tc.least, tc.most)
				}
			})
		})
	}
}

func TestProblemIsSentAgainOnceItsEventHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender := &countingSender{}
		r := NewRecorder(sender, "n1", zap.NewNop())
		go r.Run(t.Context())
		for range 90 {
			r.Report(problem(1, WriteFailed, time.Now().String()))
			time.Sleep(time.Minute)
		}
		if got := sender.requests.Load(); got != 2 {
			t.Errorf("made %d requests in 90 minutes, want 2", got)
		}
	})
}

type senderFunc func(cluster.Event)

func (f senderFunc) SendEvent(_ context.Context, event cluster.Event) error {
	f(event)
	return nil
}

func TestManyBadServicesDoNotHideAProblemOfTheNode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Bool
		r := NewRecorder(senderFunc(func(event cluster.Event) {
			sent.CompareAndSwap(false, event.Reason == string(ConfigRefused))
		}), "n1", zap.NewNop())
		for i := range 1000 {
			r.Report(problem(i, InvalidValue, "bad"))
		}
		r.Report(Problem{Reason: ConfigRefused})
		go r.Run(t.Context())
		time.Sleep(maxDelay)
		if !sent.Load() {
			t.Error("the Node's Event was not the first")
		}
	})
}
