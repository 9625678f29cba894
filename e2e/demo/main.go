// Command demo shows the proxy at work, with no cluster. Run it as root:
//
//	demo PROXY_BINARY
//
// It runs in network namespaces of its own, which vanish with it. It checks
// each claim before it prints it, and fails with the proxy's log if one is false.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// folderVariable is set only in the run that rerunIsolated starts. Its value is that run's scratch folder.
const folderVariable = "IPVS_PROXY_DEMO_FOLDER"

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: demo PROXY_BINARY")
		os.Exit(2)
	}
	var err error
	if dir := os.Getenv(folderVariable); dir != "" {
		err = perform(os.Args[1], dir)
	} else {
		err = rerunIsolated(os.Args[1])
	}
	if err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "demo:", err)
		}
		os.Exit(1)
	}
}

var errReported = errors.New("the second run has said why it failed")

// rerunIsolated runs this program again in a fresh network namespace. A new process is the only way
// to put all the threads of a Go program there. rerunIsolated cleans up after that process, however it ends.
func rerunIsolated(proxyBinary string) error {
	proxyBinary, err := exec.LookPath(proxyBinary)
	if err != nil {
		return fmt.Errorf(`find the proxy: %w; "make build" builds it`, err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := os.MkdirTemp("", "ipvs-proxy-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	cmd := exec.CommandContext(ctx, "/proc/self/exe", proxyBinary)
	cmd.Env = append(os.Environ(), folderVariable+"="+dir)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf(`start in a new network namespace: %w; run as root, or use "make demo"`, err)
	}
	switch err := cmd.Wait(); {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case cmd.ProcessState.ExitCode() > 0:
		return errReported
	default:
		return err
	}
}

// perform plays the acts in this network namespace, which is the node.
func perform(proxyBinary, dir string) error {
	s, err := newStage(proxyBinary, dir)
	if err != nil {
		return err
	}
	defer s.proxy.stop()

	fmt.Printf("A throwaway node runs ipvs-proxy, a client pod and %d web pods.\n", len(s.pods))
	fmt.Println("Each has a network namespace of its own, with no route out.")
	for i, act := range acts {
		fmt.Printf("\n%d. %s\n", i+1, act.title)
		if err := errors.Join(act.play(s), s.proxy.ended()); err != nil {
			return fmt.Errorf("act %d failed: %w\n\nThe proxy's log:\n%s", i+1, err, s.proxy.log())
		}
	}
	fmt.Println("\nEvery claim above was checked against real packets or the kernel.")
	return nil
}
