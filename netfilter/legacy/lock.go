package legacy

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// LockPath is the file by which iptables' users keep from overwriting each other's tables.
var LockPath = "/run/xtables.lock"

const lockWait = 5 * time.Second

// noLockError says that the lock file is missing, or is no regular file. A lock that another program holds gives another error.
type noLockError struct{ error }

// IsNoLock reports whether an error says that the node's lock is not mounted, which no retry can mend.
func IsNoLock(err error) bool { return errors.As(err, new(noLockError)) }

// openLock never creates the file. Any program that made a legacy table has created the file on the node.
// So if it is missing, we are in a container without that mount, and a new file would lock nobody out.
func openLock() (*os.File, error) {
	file, err := os.Open(LockPath)
	if errors.Is(err, os.ErrNotExist) {
		return nil, noLockError{fmt.Errorf("the node's %s is not mounted in this container", LockPath)}
	} else if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil, noLockError{fmt.Errorf("%s is not a file", LockPath)}
	}
	return file, nil
}

// WithLock runs change while it holds the node's xtables lock. It fails if another program does not release the lock within lockWait.
func WithLock(change func() error) error {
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
			return fmt.Errorf("lock %s: %w", LockPath, err)
		case time.Now().After(deadline):
			return fmt.Errorf("another program has held %s for %v", LockPath, lockWait)
		}
	}
}

// CheckLock fails if the lock file cannot be opened. It does not take the lock.
func CheckLock() error {
	file, err := openLock()
	if err != nil {
		return err
	}
	return file.Close()
}
