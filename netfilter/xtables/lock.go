package xtables

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// lockPath is the file by which iptables' users keep from overwriting each other's tables.
var lockPath = "/run/xtables.lock"

const lockWait = 5 * time.Second

// noLockError says that there is no lock to take, as opposed to one that cannot be had.
type noLockError struct{ error }

// IsNoLock reports whether an error says that the node's lock is not mounted, which no retry can mend.
func IsNoLock(err error) bool { return errors.As(err, new(noLockError)) }

// openLock never creates the file. Whoever made a legacy table has made it, so
// where it is missing this is a container, and one of our own would hold off nobody.
func openLock() (*os.File, error) {
	file, err := os.Open(lockPath)
	if errors.Is(err, os.ErrNotExist) {
		return nil, noLockError{fmt.Errorf("the node's %s is not mounted in this container", lockPath)}
	} else if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, noLockError{fmt.Errorf("%s is not a file", lockPath)}
	}
	return file, nil
}

func withLock(change func() error) error {
	file, err := openLock()
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for deadline := time.Now().Add(lockWait); ; time.Sleep(10 * time.Millisecond) {
		switch err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			return change()
		case !errors.Is(err, unix.EWOULDBLOCK):
			return fmt.Errorf("lock %s: %w", lockPath, err)
		case time.Now().After(deadline):
			return fmt.Errorf("another program has held %s for %v", lockPath, lockWait)
		}
	}
}

func checkLock() error {
	file, err := openLock()
	if err != nil {
		return err
	}
	return file.Close()
}
