package host

import (
	"fmt"
	"net"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Who connects to this abstract socket learns from the kernel which process the proxy is.
var announceAddress = &net.UnixAddr{Net: "unix", Name: "@ipvs-proxy"}

// Announce lets other commands find this process. Any user can take the name
// first, which costs only that they must be given the proxy's flags.
func Announce() (withdraw func()) {
	listener, err := net.ListenUnix(announceAddress.Net, announceAddress)
	if err != nil {
		return func() {}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return func() { _ = listener.Close() }
}

// announcer gives a pid of 0 for a process outside our PID namespace.
func announcer() (peer *unix.Ucred, found bool) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer func() { _ = unix.Close(fd) }()
	if unix.Connect(fd, &unix.SockaddrUnix{Name: announceAddress.Name}) != nil {
		return nil, false
	}
	peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	return peer, err == nil
}

// ProxyArgs returns the running proxy's arguments and moves to its working
// folder, since its paths may be relative. With none running, it returns those
// that the proxy would have in this pod, if this is its pod.
func ProxyArgs() []string {
	if args, dir, found := commandLine(); found && os.Chdir(dir) == nil {
		return args
	}
	// Where the DaemonSets of kubeadm and of deploy/base mount the configuration.
	return PodArgs("/var/lib/kube-proxy/config.conf", "/etc/ipvs-proxy/config.yaml")
}

// PodArgs returns the arguments of a proxy whose pod has the first of these files that exists.
func PodArgs(configs ...string) []string {
	for _, path := range configs {
		if _, err := os.Stat(path); err == nil {
			return []string{"--config=" + path, "--hostname-override=" + os.Getenv("NODE_NAME")}
		}
	}
	return nil
}

// commandLine finds a proxy whose paths mean to it what they mean to us. A
// kubeconfig can name a program to run, so the proxy must have no less privilege than we.
func commandLine() (args []string, dir string, found bool) {
	peer, found := announcer()
	if !found {
		return nil, "", false
	}
	proc := fmt.Sprintf("/proc/%d", peer.Pid)
	trusted := peer.Uid == 0 || int(peer.Uid) == os.Geteuid() && grantedNetAdmin(proc)
	line, err := os.ReadFile(proc + "/cmdline")
	if !trusted || err != nil || !sameFile(proc+"/root", "/") {
		return nil, "", false
	}
	return strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:], proc + "/cwd", true
}
