package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// grantedNetAdmin reports whether the process with this folder in /proc was
// given NET_ADMIN, as by systemd's AmbientCapabilities. The effective set would
// prove nothing: any user can run a set-user-ID program, or make a user namespace.
func grantedNetAdmin(proc string) bool {
	status, _ := os.ReadFile(proc + "/status") // a process that has ended has none
	_, rest, _ := strings.Cut(string(status), "\nCapAmb:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	ambient, err := strconv.ParseUint(digits, 16, 64)
	return err == nil && ambient&(1<<unix.CAP_NET_ADMIN) != 0 && sameFile(proc+"/ns/user", "/proc/self/ns/user")
}

// HeldWithNetAdmin reports whether a process that we can see, and that was given NET_ADMIN, has a socket open.
func HeldWithNetAdmin(inode uint32) bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, proc := range processes {
		if !grantedNetAdmin(proc) {
			continue
		}
		files, _ := filepath.Glob(proc + "/fd/*")
		for _, file := range files {
			if target, _ := os.Readlink(file); target == fmt.Sprintf("socket:[%d]", inode) {
				return true
			}
		}
	}
	return false
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// LowerPriority lets every other process go first, as far as it can. Linux keeps that for each thread, and a new one inherits it.
func LowerPriority() {
	const nicest = 19
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.Setpriority(unix.PRIO_PROCESS, id, nicest)
		}
	}
}
