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

ADDRESS can be the address of a virtual server (a Service) or of a real server (an endpoint).

Examples:
  kubectl -n kube-system exec POD -- ipvs-proxy ipvsctl-dump
  ipvs-proxy ipvsctl-dump default/web --explain
  ipvs-proxy ipvsctl-dump -n shop web --explain --from=198.51.100.7
  ipvs-proxy ipvsctl-dump default/web --rejected --watch
  ipvs-proxy ipvsctl-dump --pod default/web-0 --connections
  ipvs-proxy ipvsctl-dump --diff --config=config.conf --kubeconfig=admin.conf

Flags:
%s
In the proxy's pod, the command asks the running proxy and needs no other flags. Where no proxy runs,
add the flags that the proxy would get, such as --config, --kubeconfig, --manifests or --hostname-override.

The exit status is 1 if --diff finds a difference or nothing matches the argument, and 2 after an error.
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
	fs.StringVarP((*string)(&o.format), "output", "o", string(formatTable), "The output `FORMAT`: table, wide, json or ipvsadm.")
	fs.StringVarP(&o.filter.namespace, "namespace", "n", "", "Show only the Services in `NAMESPACE`.")
	fs.StringVar(&o.filter.pod, "pod", "", "Show only the virtual servers or connections that have the pod `NAMESPACE/NAME` as an endpoint.")
	fs.BoolVarP(&o.watch, "watch", "w", false, "Refresh every 2 s, and show rates.")
	fs.BoolVar(&o.diff, "diff", false, "Compare the kernel with the cluster, and list the differences.")
	fs.BoolVar(&o.explain, "explain", false, "Say what happens to a connection to the Service.")
	fs.Func("from", "Limit --explain to one `CLIENT`: pod, node, outside or an IP address.", func(text string) (err error) {
		o.hasFrom = true
		o.from, err = explain.ParseFrom(text)
		return err
	})
	fs.BoolVar(&o.statusOnly, "status", false, "Show the running proxy's version, health and counts, and the age of its view of the cluster.")
	fs.BoolVar(&o.connections, "connections", false, "List the connections that IPVS balances.")
	fs.BoolVar(&o.rejected, "rejected", false, "List the clients that were recently refused or dropped, and why.")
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
		return errors.New("--status can be combined only with -o json")
	case o.hasFrom && !o.explain:
		return errors.New("--from needs --explain")
	case o.diff && (o.watch || o.format != formatTable):
		return errors.New("--diff cannot be combined with -o or --watch")
	case o.explain && (o.watch || !tableOrJSON):
		return errors.New("--explain cannot be combined with --watch, -o wide or -o ipvsadm")
	case o.connections && (o.diff || o.explain || o.watch || !tableOrJSON):
		return errors.New("--connections cannot be combined with --diff, --explain, --watch, -o wide or -o ipvsadm")
	case o.rejected && (o.diff || o.explain || o.connections || o.statusOnly || o.filter.pod != "" || !tableOrJSON):
		return errors.New("--rejected can be combined only with a Service or an address, -n, --watch and -o json")
	case o.explain && o.filter == filter{}:
		return errors.New("--explain needs a Service: give NAMESPACE/NAME, an address or --pod")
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
