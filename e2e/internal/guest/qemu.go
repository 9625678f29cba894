package guest

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
)

// File descriptors that QEMU inherits.
const (
	portFD = 3
	tapFD  = 4
)

var kernelArgs = []string{
	"console=ttyS0", "quiet",
	"oops=panic", "panic=-1", // with -no-reboot, any kernel fault ends QEMU
	"tsc=reliable",    // an emulated clock drifts, and the fallback is slow to read
	"mitigations=off", // costly under emulation
	"norandmaps",      // lets the emulator reuse translated code across processes
}

const cpus, memory = "2", "6G"

// Hardware describes the machine that a guest sees.
func Hardware() string {
	return fmt.Sprintf("%s CPUs, %s of memory, %s", cpus, memory, chooseCPU(Config{}).description)
}

type cpu struct {
	description, accelerator, model string
}

func chooseCPU(config Config) cpu {
	// Check the processor's flags too. Some sandboxes have a /dev/kvm although the processor has no virtualisation.
	info, _ := os.ReadFile("/proc/cpuinfo")
	if !config.CountInstructions && regexp.MustCompile(`\b(vmx|svm)\b`).Match(info) && unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) == nil {
		return cpu{"KVM", "kvm", "host"}
	}
	threads := "single"
	if config.ParallelCPUs && !config.CountInstructions {
		threads = "multi"
	}
	// Westmere has the instructions that speed up TLS and hashing. It lacks AVX, which is slow to emulate.
	return cpu{"software emulation", "tcg,thread=" + threads, "Westmere"}
}

func qemuArgs(config Config, cpu cpu, kernel fetch.Kernel, initramfs string) []string {
	args := []string{
		"-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-accel", cpu.accelerator, "-cpu", cpu.model, "-smp", cpus, "-m", memory,
		"-kernel", kernel.Image, "-initrd", initramfs, "-append", strings.Join(kernelArgs, " "),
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
