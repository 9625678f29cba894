// Package wire is what the host and the guest's init program agree on. They
// exchange gob-encoded values over a virtio serial port, which needs no network.
package wire

// Names in the initramfs and of the shared file systems.
const (
	SetupFile = "setup.json"
	RootTag   = "root"
	ShareTag  = "share"
)

// Setup tells init how to reach the host's files.
type Setup struct {
	BootModules []string // files in the initramfs, in the order to load them
	Modules     string   // the host's folder to mount at /lib/modules
	Share       string   // the host's folder that the guest may write to
}

// A Command is a program to run as root in the guest.
type Command struct {
	Args []string
	Env  []string // added to a PATH and a HOME
	Dir  string
}

// An Event comes from the guest: output of the running command, or its end.
// The first event after boot is an empty one that says the guest is ready.
type Event struct {
	Stdout, Stderr []byte
	Exited         bool
	Status         int // as a shell reports it
}
