package host

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// grantedNetAdmin reports whether a process has NET_ADMIN as an ambient capability in our user namespace,
// as systemd's AmbientCapabilities gives it. proc is the process's folder in /proc. The effective set would
// prove nothing, because any user can run a set-user-ID program or create a user namespace.
func grantedNetAdmin(proc string) bool {
	status, _ := os.ReadFile(proc + "/status") // a process that has ended has none
	_, rest, _ := strings.Cut(string(status), "\nCapAmb:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	ambient, err := strconv.ParseUint(digits, 16, 64)
	return err == nil && ambient&(1<<unix.CAP_NET_ADMIN) != 0 && sameFile(proc+"/ns/user", "/proc/self/ns/user")
}

// HeldWithNetAdmin reports whether the socket with this inode is open in a process that was granted NET_ADMIN.
// It sees only the processes in our /proc.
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

// LowerPriority gives this process the lowest CPU priority, and ignores failures. Linux keeps a
// priority for each thread, so every thread is changed. New threads inherit the priority.
func LowerPriority() {
	const nicest = 19
	threads, _ := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		if id, err := strconv.Atoi(thread.Name()); err == nil {
			_ = unix.Setpriority(unix.PRIO_PROCESS, id, nicest)
		}
	}
}
