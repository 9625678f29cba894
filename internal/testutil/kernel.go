package testutil

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

// isolatedEnv names the test for which the process was started.
const isolatedEnv = "KERNELTEST_ISOLATED"

// Isolate runs the calling test again in a child process whose network
// namespace holds nothing but lo. It returns true in the child. In the parent
// it relays the child's output and result, and returns false:
//
//	if !testutil.Isolate(t) {
//		return
//	}
//
// A namespace belongs to a thread, so only a new process puts every goroutine
// of the code under test into it.
func Isolate(t *testing.T) bool {
	t.Helper()
	if os.Getenv(isolatedEnv) == t.Name() {
		bringUpLoopback(t)
		return true
	}

	self, err := os.Executable()
	if err != nil {
		t.Fatalf("find the test binary: %v", err)
	}
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run="+exactly(t.Name()))
	if deadline, ok := t.Deadline(); ok {
		// The child times out first, so that its stacks are the ones printed.
		cmd.Args = append(cmd.Args, "-test.timeout="+(time.Until(deadline)*9/10).String())
	}
	cmd.Env = append(os.Environ(), isolatedEnv+"="+t.Name())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}

	// Pdeathsig fires when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	out, err := cmd.CombinedOutput()
	switch {
	case cmd.ProcessState == nil:
		t.Fatalf("create a network namespace (kernel tests need root): %v", err)
	case err != nil:
		t.Fatalf("in its own network namespace: %v\n%s", err, out)
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" (")):
		t.Fatalf("the test was skipped or did not run in its own network namespace:\n%s", out)
	}
	t.Logf("in its own network namespace:\n%s", out)
	return false
}

// Run runs a shell line in the test's namespace and returns its standard
// output without surrounding space. The test fails if the line does.
func Run(t *testing.T, line string) string {
	t.Helper()
	if os.Getenv(isolatedEnv) == "" {
		t.Fatalf("refusing to run %q on the machine's own network: call Isolate first", line)
	}
	var stderr bytes.Buffer
	cmd := exec.Command("sh", "-ec", line)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", line, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// exactly returns the -test.run pattern that selects one test or subtest.
func exactly(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

// bringUpLoopback sets lo up. Even tests without loopback traffic need that,
// because IPVS refuses real servers in a namespace whose lo was never up.
func bringUpLoopback(t *testing.T) {
	t.Helper()
	lo, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(lo)
	}
	if err != nil {
		t.Fatalf("bring up lo: %v", err)
	}
}
