//go:build kernel

package app

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
	"github.com/ipvs-proxy/ipvs-proxy/netfilter/kubeproxy"
)

var metricsAddress = netip.MustParseAddrPort("127.0.0.1:10249")

// neighbourEnv makes the test binary a process that takes the proxy's name,
// answers on this address as kube-proxy does, and tries for the lock if lockEnv is set.
const neighbourEnv, lockEnv = "SINGLETON_NEIGHBOUR", "SINGLETON_LOCK"

func TestMain(m *testing.M) {
	listen := os.Getenv(neighbourEnv)
	if listen == "" {
		os.Exit(m.Run())
	}
	if os.Getenv(lockEnv) != "" {
		_, _ = host.Lock() // the test asks who has it
	}
	host.Announce()
	listener, err := net.Listen("tcp", listen)
	if err == nil {
		fmt.Println("ready")
		err = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ipvs") }))
	}
	panic(err)
}

func startNeighbour(t *testing.T, attr syscall.SysProcAttr, env ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "--neighbour")
	cmd.Env = env
	cmd.Dir = "/"
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &attr
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		t.Cleanup(func() { _ = cmd.Wait() })
		_, err = bufio.NewReader(out).ReadString('\n')
	}
	if err != nil {
		t.Fatal(err)
	}
}

var nobody = &syscall.Credential{Uid: 65534, Gid: 65534}

func TestOnlyThePrivilegedAreBelieved(t *testing.T) {
	netAdmin := []uintptr{unix.CAP_NET_ADMIN}
	ownIDs := []syscall.SysProcIDMap{{ContainerID: 0, HostID: 65534, Size: 1}}
	for name, c := range map[string]struct {
		attr            syscall.SysProcAttr
		listen          string
		believed, flags bool
	}{
		"root":                  {listen: metricsAddress.String(), believed: true, flags: true},
		"root on every address": {listen: ":10249", believed: true, flags: true},
		"a user with NET_ADMIN": {attr: syscall.SysProcAttr{Credential: nobody, AmbientCaps: netAdmin}, listen: metricsAddress.String(), believed: true},
		"a user":                {attr: syscall.SysProcAttr{Credential: nobody}, listen: metricsAddress.String()},
		"root of a user namespace": {listen: metricsAddress.String(), attr: syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ownIDs, GidMappings: ownIDs,
			Credential: &syscall.Credential{NoSetGroups: true}, AmbientCaps: netAdmin,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Isolate(t) {
				return
			}
			// Root's socket on another address vouches for nobody.
			if c.listen == metricsAddress.String() {
				other, err := net.Listen("tcp", "127.0.0.2:10249")
				if err != nil {
					t.Fatal(err)
				}
				defer other.Close()
			}
			startNeighbour(t, c.attr, neighbourEnv+"="+c.listen, lockEnv+"=1")

			if mode, err := kubeproxy.RunningMode(t.Context(), metricsAddress); err != nil || (mode == "ipvs") != c.believed {
				t.Errorf("KubeProxyMode() = %q, %v; want it believed: %t", mode, err, c.believed)
			}
			if host.Locked() != c.believed {
				t.Errorf("Held() = %t, want %t", !c.believed, c.believed)
			}
			if args := host.ProxyArgs().Args; slices.Equal(args, []string{"--neighbour"}) != c.flags {
				t.Errorf("got the flags %q; want them taken: %t", args, c.flags)
			}
		})
	}
}

func TestLockHoldsAlthoughAUserHasTheName(t *testing.T) {
	if !testutil.Isolate(t) {
		return
	}
	startNeighbour(t, syscall.SysProcAttr{Credential: nobody}, neighbourEnv+"=127.0.0.1:0")
	release, err := acquire(t.Context(), metricsAddress, func(reason string) { t.Fatalf("waits, since %s", reason) })
	if err != nil {
		t.Fatal(err)
	}
	if _, err := host.Lock(); !errors.Is(err, host.ErrLocked) {
		t.Errorf("a second Lock() = %v, want %v", err, host.ErrLocked)
	}
	release()
	if _, err := host.Lock(); err != nil {
		t.Errorf("Lock() after the release = %v", err)
	}
}
