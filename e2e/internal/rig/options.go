package rig

import (
	"errors"
	"os"
	"os/exec"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"
)

// Configuration is the proxy's configuration file.
type Configuration = v1alpha1.KubeProxyConfiguration

// An Option changes how a proxy is started.
type Option func(*proxySpec)

// A proxySpec says how a proxy is started. Two proxies with equal specs are interchangeable.
type proxySpec struct {
	program    string
	config     *Configuration // nil if the rig writes no configuration file
	configFile string
	manifests  string
	flags      []string
	uid        uint32
	subcommand string
	legacy     bool
	confined   bool
	mounts     string   // a script that runs before the proxy is confined
	only       []string // if set, the whole command line
}

func newProxySpec(options []Option) proxySpec {
	spec := proxySpec{program: *proxyPath, config: &Configuration{
		TypeMeta:    metav1.TypeMeta{APIVersion: v1alpha1.SchemeGroupVersion.String(), Kind: "KubeProxyConfiguration"},
		Mode:        "ipvs",
		ClusterCIDR: clusterCIDRs,
	}}
	spec.config.ClientConnection.Kubeconfig = proxyKubeconfig
	for _, option := range options {
		option(&spec)
	}
	return spec
}

// Config edits the configuration, which starts with the mode, the kubeconfig
// and the cluster's CIDRs.
func Config(edit func(*Configuration)) Option { return func(s *proxySpec) { edit(s.config) } }

// Mode sets the configuration's mode to one of kube-proxy's modes, or to the empty string.
func Mode(mode string) Option {
	return func(s *proxySpec) { s.config.Mode = v1alpha1.ProxyMode(mode) }
}

// ConfigFile uses a file as it is, in place of the rig's configuration.
func ConfigFile(path string) Option {
	return func(s *proxySpec) {
		s.config = nil
		s.configFile = path
	}
}

// Manifests reads objects from a folder, in the mode ipvs, with no API server and no configuration file.
func Manifests(dir string) Option {
	return func(s *proxySpec) {
		s.config = nil
		s.manifests = dir
	}
}

// Flags adds to the command line.
func Flags(flags ...string) Option { return func(s *proxySpec) { s.flags = append(s.flags, flags...) } }

// Program runs another binary than the one under test, such as kube-proxy.
func Program(path string) Option { return func(s *proxySpec) { s.program = path } }

// KubeProxy runs upstream kube-proxy in a mode.
func KubeProxy(mode string) Option {
	return func(s *proxySpec) {
		s.program = *kubeProxyPath
		s.config.Mode = v1alpha1.ProxyMode(mode)
	}
}

// Subcommand runs a command of the proxy's, such as "check".
func Subcommand(name string) Option { return func(s *proxySpec) { s.subcommand = name } }

// OnlyArguments gives the program these arguments, and none of the rig's.
func OnlyArguments(args ...string) Option { return func(s *proxySpec) { s.only = args } }

// Confined leaves the proxy only CAP_NET_ADMIN and a read-only /proc/sys, as in an unprivileged container.
func Confined() Option { return func(s *proxySpec) { s.confined = true } }

// ConfinedAsInTheChart is Confined with the node's /proc/sys/net at /host/proc/sys/net.
func ConfinedAsInTheChart() Option {
	return func(s *proxySpec) {
		s.confined = true
		s.mounts = "mkdir -p /host/proc/sys/net; mount --bind /proc/sys/net /host/proc/sys/net\n"
	}
}

const confineScript = `mount --bind -o ro /proc/sys /proc/sys
	exec setpriv --bounding-set=-all,+net_admin --inh-caps=-all "$@"`

// Unprivileged runs the proxy as the user nobody.
func Unprivileged() Option { return func(s *proxySpec) { s.uid = 65534 } }

// command writes the configuration file, and returns the command that starts the proxy with that file.
func (s proxySpec) command(node *Node, configPath string) (*exec.Cmd, error) {
	if s.program == "" {
		return nil, errors.New("this scenario needs kube-proxy or an earlier release, which the lab has only for amd64")
	}
	if s.only != nil {
		return exec.Command(s.program, s.only...), nil
	}
	if s.config != nil {
		text, err := yaml.Marshal(s.config)
		if err != nil {
			return nil, err
		}
		s.configFile = configPath
		if err := replaceFile(s.configFile, text); err != nil {
			return nil, err
		}
	}
	args := []string{s.program}
	if s.confined {
		args = []string{"unshare", "--mount", "sh", "-ec", s.mounts + confineScript, "sh", s.program}
	}
	if s.subcommand != "" {
		args = append(args, s.subcommand)
	}
	args = append(args, "--hostname-override="+node.Name)
	if s.configFile != "" {
		args = append(args, "--config="+s.configFile)
	}
	if s.manifests != "" {
		args = append(args, "--proxy-mode=ipvs", "--manifests="+s.manifests)
	}
	cmd := exec.Command(args[0], append(args[1:], s.flags...)...)
	if s.legacy {
		cmd.Env = append(os.Environ(), "PATH="+legacyTools+":"+os.Getenv("PATH"))
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: s.uid, Gid: s.uid}}
	return cmd, nil
}
