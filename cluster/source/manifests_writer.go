package source

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// isBeingWritten reports whether a program has the file open for writing, or
// has changed it since before.
func isBeingWritten(path string, before fs.FileInfo) bool {
	if hasWriter(path) {
		return true
	}
	after, err := os.Stat(path)
	return err != nil || !os.SameFile(before, after) || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())
}

// hasWriter asks for a read lease, which the kernel refuses with EAGAIN while
// the file is open for writing. Unlike inotify, that also tells of a writer that
// began before we did, or that writes behind a symlink. It needs the file's
// owner or CAP_LEASE; without an answer, it reports false.
func hasWriter(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	// Closing ends the lease. A writer that comes before that waits for it, and
	// raises a SIGIO, which Go ignores.
	defer unix.Close(fd)
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return false
	}
	// NFS and SMB also say EAGAIN when the server has not delegated the file.
	var mount unix.Statfs_t
	return unix.Fstatfs(fd, &mount) == nil &&
		!slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(mount.Type))
}

// wasRewritten reports whether a file was last written well after it was created.
func wasRewritten(path string) bool {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME|unix.STATX_MTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return false
	}
	at := func(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }
	return at(stat.Mtime).Sub(at(stat.Btime)) > time.Second
}
