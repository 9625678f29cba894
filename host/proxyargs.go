package host

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// announceAddress is an abstract socket on which the proxy listens. A client that connects learns the proxy's
// process ID from the kernel, by SO_PEERCRED.
var announceAddress = &net.UnixAddr{Net: "unix", Name: "@ipvs-proxy"}

// Announce lets other commands find this process, until withdraw is called. Any user can take the socket's name
// first. The only harm is that those commands must then be given the proxy's flags.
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

// announcer returns the credentials of the process that listens on announceAddress. The pid is 0 for a process
// outside our PID namespace.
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

// CommandLine is a proxy's arguments, without the program's name.
type CommandLine struct {
	Args []string
	// Dir is the folder at which the proxy's relative paths start. If it is empty, they start at our working folder.
	Dir string
}

// Parse returns the configuration that the arguments give, with the flags in more added at the end.
// The paths of the configuration file, the manifests and the kubeconfig are resolved against Dir.
// client-go resolves the paths inside a kubeconfig against that file's own folder.
func (c CommandLine) Parse(more ...string) (*config.Config, error) {
	args := slices.Concat(c.Args, more)
	flags := config.Flags()
	if flags.Parse(args) == nil { // config.Parse reports the error
		file := flags.Lookup("config").Value.String()
		if c.resolve(file) != file {
			args = append(args, "--config="+c.resolve(file))
		}
	}
	cfg, err := config.Parse(args)
	if err != nil {
		return nil, err
	}
	cfg.Manifests = c.resolve(cfg.Manifests)
	cfg.Client.Kubeconfig = c.resolve(cfg.Client.Kubeconfig)
	return cfg, nil
}

func (c CommandLine) resolve(path string) string {
	if c.Dir == "" || path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(c.Dir, path)
}

// ProxyArgs returns the running proxy's command line, if runningCommandLine trusts that proxy. Failing that, in a proxy's
// pod, it returns the command line that the proxy would have. Otherwise the command line is empty.
func ProxyArgs() CommandLine {
	if running, found := runningCommandLine(); found {
		return running
	}
	// These are the paths at which kubeadm's DaemonSet and the one in deploy/base mount the configuration.
	return PodArgs("/var/lib/kube-proxy/config.conf", "/etc/ipvs-proxy/config.yaml")
}

// PodArgs returns the command line of a proxy in this pod. Its --config is the first of configs that exists. If
// none exists, the command line is empty.
func PodArgs(configs ...string) CommandLine {
	for _, path := range configs {
		if _, err := os.Stat(path); err == nil {
			return CommandLine{Args: []string{"--config=" + path, "--hostname-override=" + os.Getenv("NODE_NAME")}}
		}
	}
	return CommandLine{}
}

// runningCommandLine returns the command line of the running proxy, if that proxy can be trusted. The proxy must
// have our root folder, so that its paths name the same files for us. It must also have at least our privileges,
// because its kubeconfig can name a program that we would run.
func runningCommandLine() (CommandLine, bool) {
	peer, found := announcer()
	if !found {
		return CommandLine{}, false
	}
	proc := fmt.Sprintf("/proc/%d", peer.Pid)
	trusted := peer.Uid == 0 || int(peer.Uid) == os.Geteuid() && grantedNetAdmin(proc)
	line, err := os.ReadFile(proc + "/cmdline")
	if !trusted || err != nil || !sameFile(proc+"/root", "/") {
		return CommandLine{}, false
	}
	dir, err := os.Readlink(proc + "/cwd")
	args := strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")[1:]
	return CommandLine{Args: args, Dir: dir}, err == nil
}
