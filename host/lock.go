package host

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The lock keeps two proxies in one network namespace from overwriting each other's kernel state.
// A user without privileges can neither take the lock nor make it look taken.

// ErrLocked reports that another ipvs-proxy runs.
var ErrLocked = errors.New("another ipvs-proxy runs in this network namespace")

// lockGroups is a mask of netfilter multicast groups that the kernel does not use. A process holds the lock while it
// has a netlink socket in these groups. Joining needs NET_ADMIN, anyone can list the members, and the socket closes
// when its process ends. A socket name or a port would not work as a lock, because any user could take it first.
const lockGroups = 0x49500000

// Lock takes the namespace for this process until release is called, or fails with ErrLocked.
func Lock() (release func(), err error) {
	if Locked() {
		return nil, ErrLocked
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_NETFILTER)
	if err != nil {
		return nil, fmt.Errorf("lock the network namespace: reach netfilter (module nfnetlink): %w", err)
	}
	release = func() { _ = unix.Close(fd) }
	holders := 0
	if err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: lockGroups}); err == nil {
		holders, err = countHolders()
	}
	switch {
	case errors.Is(err, unix.EPERM):
		err = fmt.Errorf("lock the network namespace: %w; run as root with the NET_ADMIN capability", err)
	case err != nil:
		err = fmt.Errorf("lock the network namespace: %w", err)
	case holders > 1: // if two processes join at once, at least one of them sees the other
		err = ErrLocked
	default:
		return release, nil
	}
	release()
	return nil, err
}

// Locked reports whether a process has the lock.
func Locked() bool {
	holders, _ := countHolders() // Lock reports the error
	return holders > 0
}

// countHolders counts the sockets of this network namespace that have joined lockGroups.
func countHolders() (int, error) {
	table, err := os.ReadFile("/proc/net/netlink")
	if err != nil {
		return 0, err
	}
	const protocol, portID, groups = 1, 2, 3 // the columns
	holders := sets.New[string]()            // a socket may be listed twice while the table grows
	for line := range strings.Lines(string(table)) {
		f := strings.Fields(line)
		if len(f) > groups && f[protocol] == fmt.Sprint(unix.NETLINK_NETFILTER) && f[groups] == fmt.Sprintf("%08x", lockGroups) {
			holders.Insert(f[portID])
		}
	}
	return holders.Len(), nil
}
