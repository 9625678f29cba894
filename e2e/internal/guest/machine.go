package guest

import (
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// A machine holds what differs between guests of different architectures.
type machine struct {
	qemu        fetch.Tool
	board       string // QEMU's machine type
	emulatedCPU string
	kernelArgs  []string
	uname       string // what "uname -m" prints in the guest
}

var machines = map[gobuild.Arch]machine{
	gobuild.AMD64: {
		qemu:  fetch.QEMU,
		board: "pc",
		// Westmere has the instructions that speed up TLS and hashing. It lacks AVX, which is slow to emulate.
		emulatedCPU: "Westmere",
		kernelArgs: []string{
			"console=ttyS0",
			"tsc=reliable", // an emulated clock drifts, and the fallback is slow to read
		},
		uname: "x86_64",
	},
	gobuild.ARM64: {
		qemu:  fetch.QEMUForARM64,
		board: "virt",
		// The Cortex-A72 lacks pointer authentication, which is slow to emulate.
		emulatedCPU: "cortex-a72",
		kernelArgs:  []string{"console=ttyAMA0"},
		uname:       "aarch64",
	},
}
