package main

import (
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
)

// bootModules are the modules that guides to kube-proxy's IPVS mode tell a node to load at boot.
const bootModules = "veth dummy ip_vs ip_vs_rr ip_vs_wrr ip_vs_sh nf_conntrack"

// modules are loaded before the proxy starts, so that no contender's start includes loading them. FirstBoot loads only bootModules.
const modules = bootModules + " nf_conntrack_netlink nf_tables nft_compat nft_chain_nat " +
	"nft_nat nft_masq nft_ct nft_numgen nft_fib_ipv4 nft_reject_ipv4 xt_set xt_comment xt_mark xt_MASQUERADE xt_conntrack " +
	"xt_addrtype ip_set_hash_ip ip_set_hash_ipport ip_set_hash_ipportip ip_set_hash_ipportnet ip_set_bitmap_port " +
	"nft_dup_ipv4 nft_dup_ipv6 tcp_diag udp_diag xt_ipvs nft_reject_ipv6 nft_socket nft_limit"

var clientIP = netip.MustParseAddr("10.244.1.2")

func shell(script string) error {
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", script, err, out)
	}
	return nil
}

func ip(commands string) error { return shell("ip -batch - <<END\n" + commands + "\nEND") }

func path(ns *netns.Namespace) string { return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.FD()) }

// buildNetwork makes the guest a node between two network namespaces. One is the client pod.
// The other owns every endpoint's address. It is also the default gateway, and drops packets that no Service matched.
func buildNetwork(first job.Step) (*client, error) {
	loaded := modules
	serve := answerConnections
	switch first {
	case job.FirstBoot:
		loaded = bootModules
	case job.Packets:
		serve = func() error { return nil } // the step Packets accepts its connections itself
	}
	pod, podErr := netns.New()
	backends, backendsErr := netns.New()
	if err := errors.Join(podErr, backendsErr, shell("modprobe -a "+loaded)); err != nil {
		return nil, err
	}
	const plugIn = "link set lo up\nlink set eth0 up\naddr add 10.244.%d.2/24 dev eth0\nroute add default via 10.244.%[1]d.1\n"
	return &client{pod, backends}, errors.Join(
		ip(fmt.Sprintf(`addr add %s/24 dev eth0
link set eth0 up
link add pod up type veth peer name eth0 netns %s
link add backends up type veth peer name eth0 netns %s
addr add 10.244.1.1/24 dev pod
addr add 10.244.2.1/24 dev backends
route add default via 10.244.2.2`, fleet.NodeIP, path(pod), path(backends))),
		pod.Do(func() error { return ip(fmt.Sprintf(plugIn, 1)) }),
		backends.Do(func() error { return ip(fmt.Sprintf(plugIn, 2) + "route add local " + fleet.BackendCIDR + " dev lo") }),
		backends.Do(serve),
		os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0),
	)
}

func listen() (int, error) {
	listener, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return listener, errors.Join(unix.Bind(listener, &unix.SockaddrInet4{Port: fleet.BackendPort}), unix.Listen(listener, 128))
}

// answerConnections answers each connection with the address that the connection reached.
func answerConnections() error {
	listener, err := listen()
	if err != nil {
		return err
	}
	go func() {
		for {
			fd, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC)
			if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ECONNABORTED) {
				continue
			} else if err != nil {
				log.Fatal("accept: ", err)
			}
			local, _ := unix.Getsockname(fd)
			if local, ok := local.(*unix.SockaddrInet4); ok {
				_, _ = unix.Write(fd, local.Addr[:]) // the client reports a missing answer
			}
			_ = unix.Close(fd)
		}
	}()
	return nil
}

// A client is a pod that connects with bare system calls, to spare the guest's CPUs.
type client struct {
	*netns.Namespace
	backends *netns.Namespace // the namespace of the endpoints
}

func sockaddr(a netip.AddrPort) *unix.SockaddrInet4 {
	return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
}

// ask opens one connection and returns the backend that answered. Call it inside Do.
func ask(target netip.AddrPort, handshake time.Duration) (netip.Addr, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return netip.Addr{}, err
	}
	defer unix.Close(fd)
	// A reset leaves no port in TIME_WAIT.
	if err := unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}); err != nil {
		return netip.Addr{}, err
	}
	if err := unix.Connect(fd, sockaddr(target)); err != nil && !errors.Is(err, unix.EINPROGRESS) {
		return netip.Addr{}, err
	}
	if err := await(fd, unix.POLLOUT, handshake); err != nil {
		return netip.Addr{}, err
	}
	if err := await(fd, unix.POLLIN, 3*time.Second); err != nil {
		return netip.Addr{}, err
	}
	var answer [4]byte
	if n, err := unix.Read(fd, answer[:]); n != len(answer) {
		return netip.Addr{}, errors.Join(fmt.Errorf("no answer from %s", target), err)
	}
	return netip.AddrFrom4(answer), nil
}

func await(fd int, event int16, limit time.Duration) error {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: event}}, int(limit.Milliseconds()))
		if n == 0 && err == nil {
			return os.ErrDeadlineExceeded
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
