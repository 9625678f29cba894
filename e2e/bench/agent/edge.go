package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// edge is three nodes and an outside client, on the API server's network.
type edge struct {
	job     job.Job
	outside *netns.Namespace
	nodes   map[fleet.EdgeNode]*netns.Namespace
	proxies map[fleet.EdgeNode]*process.Process
}

func buildEdge(j job.Job) (e *edge, err error) {
	e = &edge{job: j, nodes: map[fleet.EdgeNode]*netns.Namespace{}, proxies: map[fleet.EdgeNode]*process.Process{}}
	if err := errors.Join(
		shell(fmt.Sprintf("modprobe -a bridge ipip ip_vs_mh %s; cp %s %s", modules, j.Program, programPath)),
		ip("link add lan up type bridge\nlink set eth0 up master lan\naddr add "+fleet.NodeIP+"/24 dev lan"),
	); err != nil {
		return nil, err
	}
	if e.outside, err = onLAN("outside", "192.0.2.100"); err != nil {
		return nil, err
	}
	for n := fleet.EdgeNode(1); n <= fleet.EdgeNodes; n++ {
		if err := e.addNode(n); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func onLAN(name, addr string) (*netns.Namespace, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	return ns, errors.Join(
		ip(fmt.Sprintf("link add %s up master lan type veth peer name eth0 netns %s", name, path(ns))),
		ns.Do(func() error { return ip("link set lo up\nlink set eth0 up\naddr add " + addr + "/24 dev eth0") }))
}

// addNode builds an edge node. One more network namespace stands for all its pods, and owns the lower half of its podCIDR.
func (e *edge) addNode(n fleet.EdgeNode) error {
	node, nodeErr := onLAN(n.Name(), n.Addr())
	pods, podsErr := netns.New()
	if err := errors.Join(nodeErr, podsErr); err != nil {
		return err
	}
	e.nodes[n] = node
	commands := fmt.Sprintf("link add pods up type veth peer name eth0 netns %s\naddr add %s/30 dev pods\nroute add %s/25 via %s", path(pods), n.Pod(253), n.Pod(0), n.Pod(254))
	for other := fleet.EdgeNode(1); other <= fleet.EdgeNodes; other++ {
		if other != n {
			commands += fmt.Sprintf("\nroute add %s/24 via %s", other.Pod(0), other.Addr())
		}
	}
	return errors.Join(
		node.Do(func() error {
			return errors.Join(ip(commands), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
		}),
		pods.Do(func() error {
			return errors.Join(serveRequests(), ip(fmt.Sprintf("link set lo up\nlink set eth0 up\naddr add %s/30 dev eth0\nroute add default via %s\nroute add local %s/25 dev lo",
				n.Pod(254), n.Pod(253), n.Pod(0))))
		}))
}

func (e *edge) start(n fleet.EdgeNode) (err error) {
	mode := "ipvs"
	if e.job.Contender == report.NFTables {
		mode = "nftables"
	}
	cmd := exec.Command(programPath, "--proxy-mode="+mode, "--hostname-override="+n.Name(), "--cluster-cidr=10.245.0.0/16",
		"--conntrack-max-per-core=0", "--kubeconfig="+filepath.Join(e.job.Share, controlplane.ProxyKubeconfig))
	e.proxies[n], err = process.Start(e.nodes[n], cmd, fmt.Sprint(logPath, n))
	return err
}

func (e *edge) comeInBy(n fleet.EdgeNode) error {
	return e.outside.Do(func() error { return ip("route replace " + fleet.DirectIP + " via " + n.Addr()) })
}

// A request is one byte.
const (
	askAddress  = 'a'
	askDownload = 'd'
)

const downloadBytes = 100 << 20

func serveRequests() error {
	listener, err := net.Listen("tcp4", fmt.Sprint(":", fleet.BackendPort))
	if err == nil {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go answerRequests(conn)
			}
		}()
	}
	return err
}

// answerRequests serves one connection. It ignores errors, because the client reports them.
func answerRequests(conn net.Conn) {
	defer conn.Close()
	own := netip.MustParseAddrPort(conn.LocalAddr().String()).Addr().AsSlice()
	for request := make([]byte, 1); ; {
		switch _, err := conn.Read(request); {
		case err != nil:
			return
		case request[0] == askDownload:
			_, _ = conn.Write(make([]byte, downloadBytes))
		default:
			_, _ = conn.Write(own)
		}
	}
}

// open makes a connection from outside, and returns the endpoint that answers on it.
func (e *edge) open(timeout time.Duration) (conn net.Conn, endpoint netip.Addr, err error) {
	err = e.outside.Do(func() (err error) {
		conn, err = (&net.Dialer{Timeout: timeout, KeepAlive: -1}).Dial("tcp4", fmt.Sprint(fleet.DirectIP, ":", fleet.Direct.Addr().Port()))
		return err
	})
	if err != nil {
		return nil, endpoint, err
	}
	if endpoint, err = whoAnswers(conn, timeout); err != nil {
		_ = conn.Close()
	}
	return conn, endpoint, err
}

func whoAnswers(conn net.Conn, timeout time.Duration) (netip.Addr, error) {
	var answer [4]byte
	_ = conn.SetDeadline(time.Now().Add(timeout)) // fails only once closed
	_, err := conn.Write([]byte{askAddress})
	if err == nil {
		_, err = conn.Read(answer[:])
	}
	return netip.AddrFrom4(answer), err
}
