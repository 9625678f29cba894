package source

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// isBeingWritten reports whether a program has the file open for writing, or whether the file was changed, replaced or
// removed since the caller read the FileInfo named before.
func isBeingWritten(path string, before fs.FileInfo) bool {
	if hasWriter(path) {
		return true
	}
	after, err := os.Stat(path)
	return err != nil || !os.SameFile(before, after) || after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())
}

// hasWriter reports whether a program has the file open for writing. It asks for a read lease, which Linux
// then refuses with EAGAIN (check_conflicting_open in fs/locks.c). Unlike inotify, this also detects a writer
// that started before the proxy, or that writes behind a symlink. Only the file's owner or a process with
// CAP_LEASE may ask for a lease. For any other process, hasWriter returns false.
func hasWriter(path string) bool {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	// Closing the file ends the lease. A writer that opens the file earlier blocks until then, and the kernel
	// sends this process a SIGIO, which Go ignores.
	defer unix.Close(fd)
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return false
	}
	// NFS and SMB also return EAGAIN when the server has not delegated the file (nfs4_add_lease and
	// cifs_setlease in Linux). There, EAGAIN does not show a writer.
	var mount unix.Statfs_t
	return unix.Fstatfs(fd, &mount) == nil &&
		!slices.Contains([]uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}, uint32(mount.Type))
}

// wasRewritten reports whether the file was last written more than a second after it was created. It returns false if
// the creation time cannot be read.
func wasRewritten(path string) bool {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_BTIME|unix.STATX_MTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return false
	}
	at := func(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }
	return at(stat.Mtime).Sub(at(stat.Btime)) > time.Second
}
