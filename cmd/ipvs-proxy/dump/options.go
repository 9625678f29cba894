package dump

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/explain"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

const usage = `Shows what this node's kernel does with Services, and why. It changes nothing.

Usage:
  ipvs-proxy ipvsctl-dump [NAMESPACE/NAME | -n NAMESPACE NAME | ADDRESS[:PORT]] [flags]

An address selects the virtual servers that have it, or that have a real server with it.

Examples:
  kubectl -n kube-system exec POD -- ipvs-proxy ipvsctl-dump
  ipvs-proxy ipvsctl-dump default/web --explain
  ipvs-proxy ipvsctl-dump -n shop web --explain --from=198.51.100.7
  ipvs-proxy ipvsctl-dump default/web --rejected --watch
  ipvs-proxy ipvsctl-dump --pod default/web-0 --connections
  ipvs-proxy ipvsctl-dump --diff --config=config.conf --kubeconfig=admin.conf

Flags:
%s
Beside a running ipvs-proxy, as in its pod, it shows what that one knows. Elsewhere, give it
the proxy's flags: --config, --kubeconfig, --manifests, --hostname-override and any others.

It exits with 1 if --diff finds a difference or nothing matches the argument, and with 2 on an error.
`

// options is the dump's own part of the command line.
type options struct {
	format                            format
	filter                            filter
	watch, diff, explain, connections bool
	statusOnly                        bool
	from                              explain.From
	hasFrom                           bool
	rejected                          bool
}

// format is a value of -o.
type format string

const (
	formatTable   format = "table"
	formatWide    format = "wide"
	formatJSON    format = "json"
	formatIPVSAdm format = "ipvsadm"
)

func (o *options) flags() *pflag.FlagSet {
	fs := pflag.NewFlagSet("ipvsctl-dump", pflag.ContinueOnError)
	fs.SetOutput(io.Discard)
	fs.SortFlags = false
	fs.StringVarP((*string)(&o.format), "output", "o", string(formatTable), "The `FORMAT`: table, wide, json or ipvsadm.")
	fs.StringVarP(&o.filter.namespace, "namespace", "n", "", "Show only the Services in `NAMESPACE`.")
	fs.StringVar(&o.filter.pod, "pod", "", "Show only what leads to the pod `NAMESPACE/NAME`.")
	fs.BoolVarP(&o.watch, "watch", "w", false, "Refresh every 2 s, with rates.")
	fs.BoolVar(&o.diff, "diff", false, "Show what the kernel lacks, or has too much of.")
	fs.BoolVar(&o.explain, "explain", false, "Say what happens to a connection to the Service.")
	fs.Func("from", "With --explain, only for the `CLIENT`: pod, node, outside or an address.", func(text string) (err error) {
		o.hasFrom = true
		o.from, err = explain.ParseFrom(text)
		return err
	})
	fs.BoolVar(&o.statusOnly, "status", false, "Show the running proxy's version, health and counts, and the age of its view.")
	fs.BoolVar(&o.connections, "connections", false, "List the connections that IPVS balances.")
	fs.BoolVar(&o.rejected, "rejected", false, "List the clients that were lately refused or dropped, and why.")
	return fs
}

// proxyFlag is one of the proxy's own flags, as it was given.
type proxyFlag struct{ name, value string }

// parse splits the command line into the dump's own options and the proxy's flags. It returns pflag.ErrHelp for
// --help.
func parse(args []string) (o options, proxyFlags []proxyFlag, err error) {
	own := o.flags()
	all := config.Flags()
	all.AddFlagSet(own)
	err = all.ParseAll(args, func(flag *pflag.Flag, value string) error {
		switch {
		case flag.Name == "help":
			return pflag.ErrHelp
		case own.Lookup(flag.Name) == nil:
			proxyFlags = append(proxyFlags, proxyFlag{flag.Name, value})
		}
		return all.Set(flag.Name, value)
	})
	if err == nil && own.Changed("pod") {
		o.filter.pod, err = o.filter.qualified(o.filter.pod, "the NAMESPACE/NAME of a pod")
	}
	switch {
	case err != nil:
	case all.NArg() > 1:
		err = fmt.Errorf("unexpected argument %q", all.Arg(1))
	case all.NArg() == 1:
		err = o.filter.setTarget(all.Arg(0))
	}
	return o, proxyFlags, errors.Join(err, o.validate())
}

func (o *options) validate() error {
	switch o.format {
	case formatTable, formatWide, formatJSON, formatIPVSAdm:
	default:
		return fmt.Errorf("-o %q is not table, wide, json or ipvsadm", o.format)
	}
	tableOrJSON := o.format == formatTable || o.format == formatJSON
	switch {
	case o.diff && o.explain:
		return errors.New("give either --diff or --explain")
	case o.statusOnly && (o.hasFrom || o.diff || o.explain || o.connections || o.watch || o.filter != filter{} || !tableOrJSON):
		return errors.New("--status takes -o json, and nothing else")
	case o.hasFrom && !o.explain:
		return errors.New("--from needs --explain")
	case o.diff && (o.watch || o.format != formatTable):
		return errors.New("--diff takes neither -o nor --watch")
	case o.explain && (o.watch || !tableOrJSON):
		return errors.New("--explain takes -o json, but no other format, nor --watch")
	case o.connections && (o.diff || o.explain || o.watch || !tableOrJSON):
		return errors.New("--connections takes -o json, but no other format, nor --diff, --explain or --watch")
	case o.rejected && (o.diff || o.explain || o.connections || o.statusOnly || o.filter.pod != "" || !tableOrJSON):
		return errors.New("--rejected takes a Service or an address, --watch and -o json, but no other flag of the dump")
	case o.explain && o.filter == filter{}:
		return errors.New("--explain needs a Service, as NAMESPACE/NAME, by an address or by --pod")
	}
	return nil
}

// filter narrows the dump. The zero value lets everything through.
type filter struct {
	namespace, name, pod string
	addr                 netip.AddrPort // port 0 stands for any
}

func (f *filter) setTarget(text string) (err error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		f.addr = netip.AddrPortFrom(addr.Unmap(), 0)
		return nil
	}
	if addr, err := netip.ParseAddrPort(text); err == nil {
		f.addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
		return nil
	}
	f.name, err = f.qualified(text, "NAMESPACE/NAME or ADDRESS[:PORT]")
	return err
}

// qualified parses NAMESPACE/NAME, narrows the filter to the namespace, and returns the name. If the filter
// already has a namespace, text may be the name alone. form describes the expected text, for the error.
func (f *filter) qualified(text, form string) (string, error) {
	namespace, name, qualified := strings.Cut(text, "/")
	if !qualified {
		namespace = f.namespace
		name = text
	}
	switch {
	case namespace == "" || name == "" || strings.ContainsAny(name, "/:"):
		return "", fmt.Errorf("%q is not %s", text, form)
	case f.namespace != "" && f.namespace != namespace:
		return "", fmt.Errorf("%q is not in the namespace %q", text, f.namespace)
	}
	f.namespace = namespace
	return name, nil
}

// hasTarget reports whether the filter names a Service, a pod or an address. Callers use it to decide whether an empty
// result is ErrNoMatch.
func (f filter) hasTarget() bool { return f.name != "" || f.pod != "" || f.addr.IsValid() }

func (f filter) admitsName(name cluster.Name) bool {
	return (f.namespace == "" || f.namespace == name.Namespace) && (f.name == "" || f.name == name.Name)
}

// admitsAddr reports whether addr matches the filter's address, or the filter has none. Port 0, in the filter or
// in addr, matches any port.
func (f filter) admitsAddr(addr netip.AddrPort) bool {
	return !f.addr.IsValid() || f.addr.Addr() == addr.Addr() && (f.addr.Port() == addr.Port() || f.addr.Port() == 0 || addr.Port() == 0)
}
