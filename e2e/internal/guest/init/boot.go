package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/guest/wire"
)

const ninePOptions = "trans=virtio,version=9p2000.L,msize=524288"

type mount struct {
	source, target, fsType string
	flags                  uintptr
	options                string
}

// boot switches from the initramfs to the host's root file system. An overlay in memory receives all writes.
func boot() error {
	var setup wire.Setup
	text, err := os.ReadFile(wire.SetupFile)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, &setup); err != nil {
		return err
	}
	for _, file := range setup.BootModules {
		if err := loadModule(file); err != nil {
			return fmt.Errorf("load %s: %w", file, err)
		}
	}

	if err := mountAll(
		mount{wire.RootTag, "/host", "9p", unix.MS_RDONLY, ninePOptions + ",cache=loose"},
		mount{"tmpfs", "/layer", "tmpfs", 0, ""},
	); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir("/layer/files", 0o755), os.Mkdir("/layer/work", 0o755)); err != nil {
		return err
	}
	if err := mountAll(mount{"overlay", "/merged", "overlay", 0, "lowerdir=/host,upperdir=/layer/files,workdir=/layer/work"}); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir("/merged"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/")); err != nil {
		return fmt.Errorf("switch root: %w", err)
	}

	if setup.Userland != "" {
		if err := mountAll(
			mount{setup.Userland + "/bin", "/usr/bin", "", unix.MS_BIND, ""},
			mount{setup.Userland + "/sbin", "/usr/sbin", "", unix.MS_BIND, ""},
			mount{setup.Userland + "/lib", "/usr/lib", "", unix.MS_BIND, ""},
		); err != nil {
			return err
		}
	}
	if err := mountAll(
		mount{setup.Modules, "/lib/modules", "", unix.MS_BIND, ""},
		mount{"proc", "/proc", "proc", 0, ""},
		mount{"sysfs", "/sys", "sysfs", 0, ""},
		mount{"devtmpfs", "/dev", "devtmpfs", 0, ""},
		mount{"tmpfs", "/run", "tmpfs", 0, "mode=0755"},
		mount{wire.ShareTag, setup.Share, "9p", 0, ninePOptions + ",cache=mmap"},
	); err != nil {
		return err
	}
	return errors.Join(
		os.Symlink("/proc/self/fd", "/dev/fd"),
		os.Symlink("/proc/self/fd/0", "/dev/stdin"),
		os.Symlink("/proc/self/fd/1", "/dev/stdout"),
		os.Symlink("/proc/self/fd/2", "/dev/stderr"),
		unix.Sethostname([]byte("guest")),
		loopbackUp(),
	)
}

func mountAll(mounts ...mount) error {
	for _, m := range mounts {
		if err := os.MkdirAll(m.target, 0o755); err != nil {
			return err
		}
		if err := unix.Mount(m.source, m.target, m.fsType, m.flags, m.options); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.source, m.target, err)
		}
	}
	return nil
}

func loadModule(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	flags := 0
	if filepath.Ext(path) != ".ko" {
		flags = unix.MODULE_INIT_COMPRESSED_FILE
	}
	return unix.FinitModule(int(file.Fd()), "", flags)
}

func loopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request)
}
