// Init is the first process of the guest. It mounts the host's files as the
// root, then runs the commands that the host sends.
//
// When it exits the kernel panics and QEMU ends, which is how the host learns
// of a failure here.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"

	"golang.org/x/sys/unix"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("init: ")
	if len(os.Args) == 2 && os.Args[1] == "serve" {
		log.Fatal(serve())
	}
	if os.Getpid() != 1 {
		log.Fatal("this program runs only as process 1 of the lab's guest")
	}
	if err := boot(); err != nil {
		log.Fatal(err)
	}
	log.Fatal(supervise())
}

// supervise reaps orphaned processes. A child process runs the host's commands,
// so that supervise cannot reap a command and lose its exit status.
func supervise() error {
	server, err := os.StartProcess("/proc/self/exe", []string{"init", "serve"},
		&os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}})
	if err != nil {
		return err
	}
	for {
		pid, err := unix.Wait4(-1, nil, 0, nil)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait: %w", err)
		}
		if pid == server.Pid {
			return errors.New("the command server ended")
		}
	}
}
