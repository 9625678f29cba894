package host

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// SysctlOptions select the parameters that depend on the configuration.
type SysctlOptions struct {
	ARP       ARPPolicy
	Conntrack config.Conntrack
}

// Sysctls keeps the kernel's parameters right. It never writes a value that is
// already right, so it needs no privilege on a node that --init-only prepared.
// The IPVS and conntrack parameters exist only once ip_vs is loaded.
//
// It is safe for concurrent use.
type Sysctls struct {
	host     procfs
	settings []setting
	arp      ARPPolicy

	mu       sync.Mutex // serialises passes and guards warnings
	warnings []string
}

// NewSysctls returns those of the running kernel. It changes nothing.
func NewSysctls(opts SysctlOptions) *Sysctls {
	return newSysctls(opts, machine, KernelRelease())
}

func newSysctls(opts SysctlOptions, h procfs, release string) *Sysctls {
	return &Sysctls{host: h, settings: wanted(opts, release, h.cpus()), arp: opts.ARP}
}

// Check fails if a parameter is wrong and could not be written. It changes nothing.
func (t *Sysctls) Check() error {
	_, err := t.pass(func(s setting) error { return t.host.checkWritable(sysctlPath(s.name)) })
	return err
}

// Wrong returns, as "name=value", the parameters that are wrong, apart from optional
// ones and table sizes that cannot be raised from here. It changes nothing.
func (t *Sysctls) Wrong() ([]string, error) {
	return t.pass(func(s setting) error {
		if s.optional {
			return errors.ErrUnsupported
		} else if s.limit {
			return t.host.checkWritable(sysctlPath(s.name))
		}
		return nil
	})
}

// Ensure writes the parameters that are wrong and returns them as "name=value".
// One that fails does not stop the others.
func (t *Sysctls) Ensure() (changed []string, err error) {
	return t.pass(func(s setting) error { return t.host.writeInt(sysctlPath(s.name), s.value) })
}

// KeepingConnections runs f while a real server that is deleted keeps its connections.
// If the process dies meanwhile, the next Ensure ends that.
func (t *Sysctls) KeepingConnections(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.host.writeInt(sysctlPath(expireNodestConn), 0); err != nil {
		return err
	}
	return errors.Join(f(), t.host.writeInt(sysctlPath(expireNodestConn), 1))
}

// CheckKeepingConnections fails if KeepingConnections would. It changes nothing.
func (t *Sysctls) CheckKeepingConnections() error {
	if err := t.host.checkWritable(sysctlPath(expireNodestConn)); err != nil {
		return fmt.Errorf("sysctl %s cannot be written: %w", expireNodestConn, cause(err))
	}
	return nil
}

// Warnings names the sizes of the conntrack table that the last Check or Ensure
// found too low and could not raise. They are no error, since Services work
// until the table fills.
func (t *Sysctls) Warnings() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.warnings)
}

var errNotHostNamespace = errors.New("it belongs to the whole machine, and this is not the initial network namespace")

// pass calls fix for each wrong parameter, and returns those it succeeded on.
func (t *Sysctls) pass(fix func(setting) error) (fixed []string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.warnings = nil
	var failed failures
	for _, s := range slices.Concat(t.settings, t.host.arpSettings(t.arp)) {
		current, err := t.host.readInt(sysctlPath(s.name))
		switch {
		case err != nil:
		case s.satisfiedBy(current):
			continue
		case s.limit && !t.host.inInitialNetns():
			// Older kernels would take the write, and apply it to the host.
			err = errNotHostNamespace
		default:
			err = fix(s)
		}

		assignment := fmt.Sprintf("%s=%d", s.name, s.value)
		switch {
		case err == nil:
			fixed = append(fixed, assignment)
		case s.optional:
		case s.limit:
			t.warnings = append(t.warnings, fmt.Sprintf("cannot raise %s: %v; run \"sysctl -w %s\" on the host", s.name, cause(err), assignment))
		default:
			failed.add(assignment, cause(err))
		}
	}
	return fixed, failed.err()
}

// cause drops the path from a file error: the parameter's name says the same.
func cause(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

// failures groups parameters by what went wrong, so that each fix is named once.
type failures []failure

type failure struct {
	cause       error
	assignments []string
}

func (f *failures) add(assignment string, cause error) {
	i := slices.IndexFunc(*f, func(old failure) bool { return errors.Is(old.cause, cause) })
	if i < 0 {
		i = len(*f)
		*f = append(*f, failure{cause: cause})
	}
	(*f)[i].assignments = append((*f)[i].assignments, assignment)
}

// err returns all failures on one line, or nil.
func (f failures) err() error {
	var all error
	for _, one := range f {
		err := fmt.Errorf("set sysctl %s: %w%s", strings.Join(one.assignments, ", "), one.cause, advice(one.cause))
		if all != nil {
			err = fmt.Errorf("%w; %w", all, err)
		}
		all = err
	}
	return all
}

func advice(err error) string {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "; this kernel lacks it although ip_vs is loaded, so use one built with CONFIG_IP_VS_NFCT"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return `; run as root in a privileged container, or run "ipvs-proxy --init-only" in one first, or mount the node's /proc/sys/net at /host/proc/sys/net`
	case errors.Is(err, syscall.EINVAL):
		return "; configure a value that the kernel accepts"
	}
	return ""
}
