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

// Sysctls checks and sets the kernel parameters that the proxy needs. It never writes a value that is
// already right, so it needs no privilege on a node that --init-only prepared.
// The IPVS and conntrack parameters exist only once ip_vs is loaded.
//
// It is safe for concurrent use.
type Sysctls struct {
	host     procfs
	settings []setting
	arp      ARPPolicy

	mu       sync.Mutex // serialises reads and writes of the parameters, and protects warnings
	warnings []string
}

// NewSysctls returns a Sysctls for the running kernel. It changes nothing.
func NewSysctls(opts SysctlOptions) *Sysctls {
	return newSysctls(opts, machine, KernelRelease())
}

func newSysctls(opts SysctlOptions, h procfs, release string) *Sysctls {
	return &Sysctls{host: h, settings: wanted(opts, release, h.cpus()), arp: opts.ARP}
}

// Check fails if a required parameter cannot be read, or is wrong and could not be written. Optional parameters and
// conntrack table sizes never make Check fail. It changes nothing.
func (t *Sysctls) Check() error {
	_, err := t.pass(func(s setting) error { return t.host.checkWritable(sysctlPath(s.name)) })
	return err
}

// Wrong returns "name=value", with the wanted value, for each parameter that is wrong. It omits optional
// parameters, and conntrack table sizes that this process cannot raise. It changes nothing.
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

// Ensure reads every wanted parameter, and writes each parameter that is wrong. It returns "name=value"
// for each parameter that it changed, even with an error. On a node that is already right it writes nothing.
//
// A parameter that fails does not stop the others. The error names all required parameters that
// failed, with the fix where we know one. A conntrack table size that cannot be raised goes to Warnings instead,
// and the failure of an optional parameter is ignored. A table size is never lowered.
func (t *Sysctls) Ensure() (changed []string, err error) {
	return t.pass(func(s setting) error { return t.host.writeInt(sysctlPath(s.name), s.value) })
}

// KeepingConnections runs f with net.ipv4.vs.expire_nodest_conn off, so that a real server that f deletes
// keeps its connections. If the process dies during f, the next Ensure turns the sysctl on again.
func (t *Sysctls) KeepingConnections(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.host.writeInt(sysctlPath(expireNodestConn), 0); err != nil {
		return err
	}
	return errors.Join(f(), t.host.writeInt(sysctlPath(expireNodestConn), 1))
}

// CheckKeepingConnections fails if KeepingConnections could not write its sysctl. It changes nothing.
func (t *Sysctls) CheckKeepingConnections() error {
	if err := t.host.checkWritable(sysctlPath(expireNodestConn)); err != nil {
		return fmt.Errorf("sysctl %s cannot be written: %w", expireNodestConn, cause(err))
	}
	return nil
}

// Warnings describes each size of the conntrack table that the last Check, Wrong or Ensure found too low
// and could not raise. A low size is not an error, because Services work until the table is full.
func (t *Sysctls) Warnings() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.warnings)
}

var errNotHostNamespace = errors.New("it belongs to the whole machine, and this is not the initial network namespace")

// pass calls fix for each wrong parameter, and returns "name=value" for each parameter for which fix returned nil.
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
			// Older kernels accept this write in any network namespace, and apply it to the whole machine.
			// The commit "netfilter: conntrack: Make global sysctls readonly in non-init netns" of 2021 ended that.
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

// cause removes the path from a file error, because our messages already name the parameter.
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
		return "; ip_vs is loaded but this sysctl is missing, so use a kernel built with CONFIG_IP_VS_NFCT"
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		return `; run as root in a privileged container, or run "ipvs-proxy --init-only" in one first, or mount the node's /proc/sys/net at /host/proc/sys/net`
	case errors.Is(err, syscall.EINVAL):
		return "; configure a value that the kernel accepts"
	}
	return ""
}
