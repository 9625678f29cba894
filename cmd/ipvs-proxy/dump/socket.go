package dump

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/healthcheck"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/proxier"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// This file is the running proxy's side of the socket. socket_client.go is the dump's side, and message.go has
// what they send.

// socketPath returns the socket's path in dir. The name includes the network namespace, since proxies in several
// namespaces may share /run.
func socketPath(dir string) (string, error) {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return "", fmt.Errorf("find the network namespace: %w", err)
	}
	return filepath.Join(dir, fmt.Sprintf("net-%d.sock", namespace.Ino)), nil
}

// A Server sends ipvsctl-dump (the dump) the running proxy's views: what the proxy knows about this node and about each
// Service.
type Server struct {
	Version string
	Config  *config.Config
	Store   *cluster.Store
	Proxier interface {
		ViewNode(context.Context) (plan.Node, error)
		ViewServices(context.Context, []cluster.Name) ([]proxier.ServiceView, error)
		ViewEjections(context.Context) (map[cluster.Name]plan.Ejections, error)
		ViewSummary(context.Context) (proxier.Summary, error)
		Status() healthcheck.Status
	}
}

// Serve answers on a socket in dir until ctx ends. The caller must hold the lock that allows one proxy on a node
// (host.Lock).
func (s *Server) Serve(ctx context.Context, dir string) error {
	listener, err := listen(dir)
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	clients := clientSet{clients: map[*client]bool{}}
	var answers sync.WaitGroup
	defer answers.Wait()
	for ctx.Err() == nil {
		if conn, err := listener.Accept(); err == nil {
			admitted := clients.admit(ctx, conn)
			answers.Go(func() {
				defer clients.remove(admitted)
				s.answer(ctx, admitted)
			})
		} else {
			wait.Sleep(ctx, time.Second) // the process may be out of file descriptors
		}
	}
	return nil
}

// listen creates the socket in dir. It first closes dir to other users, so that they can never reach the socket.
func listen(dir string) (net.Listener, error) {
	path, err := socketPath(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	_ = os.Remove(path) // a killed proxy leaves its socket behind
	listener, err := net.Listen("unix", path)
	if err == nil {
		_ = os.Chmod(path, 0o600)
	}
	return listener, err
}

const (
	// servicesPerStretch is the most Services whose views are fetched in one batch. It bounds the delay to the proxy's sync
	// loop, which does nothing else while it builds a batch.
	servicesPerStretch = 32
	// socketPatience is how long either side waits for the other side's next message, and how long a write by the proxy may
	// block.
	socketPatience = 10 * time.Second
)

func (s *Server) answer(ctx context.Context, conn *client) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	buffered := bufio.NewWriterSize(conn, 32<<10)
	encoder := gob.NewEncoder(buffered)
	send := func(m message) error { return encoder.Encode(m) }
	var asked request
	err := gob.NewDecoder(conn).Decode(&asked)
	if err == nil {
		err = s.stream(ctx, asked, send)
	}
	last := message{End: true}
	if err != nil {
		last = message{Error: err.Error()}
	}
	_ = errors.Join(send(last), buffered.Flush()) // if this fails, the dump gets no End and reports an error
}

func (s *Server) stream(ctx context.Context, asked request, send func(message) error) error {
	if asked.StatusOnly {
		return send(message{Status: s.status(ctx)})
	}
	node, err := s.Proxier.ViewNode(ctx)
	if err != nil {
		return err
	}
	if err := send(message{Header: &header{Version: s.Version, Settings: settingsOf(s.Config), Node: node, Age: s.Store.Age()}}); err != nil {
		return err
	}
	if asked.EjectionsOnly {
		ejections, err := s.Proxier.ViewEjections(ctx)
		if err != nil {
			return err
		}
		return send(message{Ejections: ejections})
	}
	if len(asked.PodsAt) > 0 {
		return send(message{Pods: podsAt(s.Store, asked.PodsAt)})
	}
	sent := sets.New[cluster.Name]()
	rivals := sets.New[cluster.Name]()
	err = s.each(ctx, s.namesFor(asked), func(v *proxier.ServiceView) error {
		if asked.Pod != "" && !hasPod(v, asked.Pod) {
			return nil
		}
		sent.Insert(v.Object.Name)
		rivals.Insert(v.Rivals...)
		return send(message{View: pack(v)})
	})
	if err != nil {
		return err
	}
	// Also send the Services that compete for the same virtual servers, so that the dump can name each winner.
	unsent := rivals.Difference(sent).UnsortedList()
	slices.SortFunc(unsent, cluster.Name.Compare)
	return s.each(ctx, unsent, func(v *proxier.ServiceView) error { return send(message{View: pack(v)}) })
}

func (s *Server) namesFor(asked request) (names []cluster.Name) {
	if asked.Name != "" {
		return []cluster.Name{{Namespace: asked.Namespace, Name: asked.Name}}
	}
	for _, service := range s.Store.Services() {
		if asked.Namespace == "" || asked.Namespace == service.Name.Namespace {
			names = append(names, service.Name)
		}
	}
	return names
}

// each calls visit with the view of each named Service that the proxy has planned, and stops at the first error. It fetches
// the views in batches. Between two batches it sleeps for as long as the last batch's visits took, but for one second at
// most. The sleep leaves CPU time for the proxy's syncs.
func (s *Server) each(ctx context.Context, names []cluster.Name, visit func(*proxier.ServiceView) error) error {
	var rest time.Duration
	for some := range slices.Chunk(names, servicesPerStretch) {
		wait.Sleep(ctx, rest)
		views, err := s.Proxier.ViewServices(ctx, some)
		if err != nil {
			return err
		}
		began := time.Now()
		for i := range views {
			if err := visit(&views[i]); err != nil {
				return err
			}
		}
		rest = min(time.Since(began), time.Second)
	}
	return nil
}
