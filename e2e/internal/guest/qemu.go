package guest

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
)

// File descriptors that QEMU inherits.
const (
	portFD = 3
	tapFD  = 4
)

var kernelArgs = []string{
	"quiet",
	"oops=panic", "panic=-1", // with -no-reboot, any kernel fault ends QEMU
	"mitigations=off", // costly under emulation
	"norandmaps",      // lets the emulator reuse translated code across processes
}

const cpus, memory = "2", "6G"

// Hardware describes the machine that an amd64 guest sees.
func Hardware() string {
	return fmt.Sprintf("%s CPUs, %s of memory, %s", cpus, memory, chooseCPU(Config{Arch: gobuild.AMD64}).description)
}

type cpu struct {
	description, accelerator, model string
}

func chooseCPU(config Config) cpu {
	if config.Arch == gobuild.AMD64 && !config.CountInstructions && hasKVM() {
		return cpu{"KVM", "kvm", "host"}
	}
	threads := "single"
	if config.ParallelCPUs && !config.CountInstructions {
		threads = "multi"
	}
	return cpu{"software emulation", "tcg,thread=" + threads, machines[config.Arch].emulatedCPU}
}

func hasKVM() bool {
	// Check the processor's flags too. Some sandboxes have a /dev/kvm although the processor has no virtualisation.
	info, _ := os.ReadFile("/proc/cpuinfo")
	return regexp.MustCompile(`\b(vmx|svm)\b`).Match(info) && unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil
}

func qemuArgs(config Config, cpu cpu, kernel fetch.Kernel, initramfs string) []string {
	machine := machines[config.Arch]
	args := []string{
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", machine.board, "-accel", cpu.accelerator, "-cpu", cpu.model, "-smp", cpus, "-m", memory,
		"-kernel", kernel.Image, "-initrd", initramfs, "-append", strings.Join(slices.Concat(machine.kernelArgs, kernelArgs), " "),
		"-virtfs", export("/", wire.RootTag) + ",readonly=on",
		"-virtfs", export(config.Share, wire.ShareTag),
		"-chardev", fmt.Sprintf("socket,id=port,fd=%d", portFD),
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=port",
	}
	if config.CountInstructions {
		args = append(args, "-smp", "1", "-icount", "shift=0")
	}
	if config.Tap != nil {
		args = append(args, "-netdev", fmt.Sprintf("tap,id=lan,fd=%d", tapFD), "-device", "virtio-net-pci,netdev=lan,romfile=")
	}
	return args
}

func export(path, tag string) string {
	return fmt.Sprintf("local,path=%s,mount_tag=%s,security_model=none,multidevs=remap", strings.ReplaceAll(path, ",", ",,"), tag)
}
