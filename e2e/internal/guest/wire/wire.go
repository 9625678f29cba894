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
	Userland    string   // if not empty, the host's folder whose bin, sbin and lib to mount over those of /usr
}

// A Command is a program to run as root in the guest.
type Command struct {
	Args []string
	Env  []string // added to a PATH and a HOME
	Dir  string
}

// An Event comes from the guest: output of the running command, or its end.
// The first event after boot says that the guest is ready, and holds only Machine.
type Event struct {
	Stdout, Stderr []byte
	Exited         bool
	Status         int    // as a shell reports it
	Machine        string // as "uname -m" prints it
}
