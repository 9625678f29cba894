package fetch

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
)

// A Tool is a program and the Debian package that holds it.
type Tool struct {
	Program string
	Package string
}

// The tools that the host side runs.
var (
	QEMU         = Tool{"qemu-system-x86_64", "qemu-system-x86"}
	QEMUForARM64 = Tool{"qemu-system-aarch64", "qemu-system-arm"}
	Depmod       = Tool{"depmod", "kmod"}
	Time         = Tool{"/usr/bin/time", "time"}
	Etcd         = Tool{"etcd", "etcd-server"}
)

// NetworkTools are the programs with which tests in the guest read the kernel's state
// independently of our code. An amd64 guest runs this machine's copies, and an arm64 guest runs those of Userland.
var NetworkTools = []Tool{
	{"conntrack", "conntrack"},
	{"ip", "iproute2"},
	{"ipset", "ipset"},
	{"iptables", "iptables"},
	{"ipvsadm", "ipvsadm"},
	{"nft", "nftables"},
}

// SIPp makes and takes the calls of the scenario with SIP.
var SIPp = Tool{"sipp", "sip-tester"}

// ContainerTools are what a kubelet in the guest runs pods with.
var ContainerTools = []Tool{
	{"containerd", "containerd"},
	{"runc", "runc"},
	{"/usr/lib/cni/ptp", "containernetworking-plugins"},
}

// Path finds the program, also in the sbin folders that are not on the PATH of
// an ordinary user.
func (t Tool) Path() (string, error) {
	for _, name := range []string{t.Program, "/usr/sbin/" + t.Program, "/sbin/" + t.Program} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing; it is in the Debian package %s", t.Program, t.Package)
}

// Install installs the tools that are missing. Without root, it returns an error that gives the command to run.
func Install(ctx context.Context, tools ...Tool) error {
	var programs, packages []string
	for _, tool := range tools {
		if _, err := tool.Path(); err != nil {
			programs = append(programs, tool.Program)
			packages = append(packages, tool.Package)
		}
	}
	if len(packages) == 0 {
		return nil
	}
	if _, err := exec.LookPath("apt-get"); err != nil || os.Geteuid() != 0 {
		return fmt.Errorf("missing %s; on Debian, run: sudo apt-get install --no-install-recommends %s",
			strings.Join(programs, ", "), strings.Join(packages, " "))
	}
	log.Printf("installing Debian packages: %s", strings.Join(packages, " "))
	if err := show(ctx, "", "apt-get", "-q", "update"); err != nil {
		return err
	}
	return show(ctx, "", "apt-get", append([]string{"-q", "install", "--yes", "--no-install-recommends"}, packages...)...)
}
