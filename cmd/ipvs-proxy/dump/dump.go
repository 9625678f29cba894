// Package dump is the command ipvsctl-dump, which shows what the kernel holds and what the proxy would write. It
// also has the socket on which a running proxy sends the dump its view, and the dry run. It writes nothing to the
// kernel, and plans nothing itself.
package dump

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/output"
	"github.com/ipvs-proxy/ipvs-proxy/config"
	"github.com/ipvs-proxy/ipvs-proxy/host"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/proxier/plan"
)

// These two errors are results of a dump that worked, and have an exit status of their own.
var (
	ErrDiffers = errors.New("the kernel is not in step with the cluster")
	ErrNoMatch = errors.New("nothing matches")
)

// Inputs is how the dump reaches the node and the cluster.
type Inputs struct {
	// SocketDir is where a running proxy of this Version has its socket.
	SocketDir, Version string
	// ProxyArgs returns the arguments that the proxy has on this node.
	ProxyArgs  func() host.CommandLine
	OpenKernel func(*config.Config) (kernel Kernel, release func(), err error)
	// Follow returns a store that is kept up to date until ctx ends.
	Follow func(context.Context, *config.Config) (*cluster.Store, error)
}

// Run runs ipvsctl-dump with the arguments that follow its name, and prints to out.
//
// Run reads the kernel, and names each object from a view: what a Proxier knows of the cluster. It prefers the running
// proxy's view (the live view). Without that, and always for --diff, it lists the cluster and has a Proxier in this process
// plan the Services (the dry view). Without the cluster too, it shows the kernel's objects with no names. It changes nothing
// in the kernel.
//
// Run returns ErrDiffers if --diff finds a difference, and ErrNoMatch if the given Service, pod or address matches nothing.
// --watch never returns ErrNoMatch, and --connections returns it only if the filter has a namespace and selects no Service.
// An error in the command line wraps config.ErrUsage.
func Run(ctx context.Context, args []string, out *os.File, in Inputs) error {
	o, proxyFlags, err := parse(args)
	if errors.Is(err, pflag.ErrHelp) {
		_, err = fmt.Fprintf(out, usage, o.flags().FlagUsages())
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", config.ErrUsage, err)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	c := &command{options: o, screen: screenOf(term.IsTerminal(int(out.Fd())))}
	if o.statusOnly {
		c.proxy = proxyClient{dir: in.SocketDir, version: in.Version}
		return c.print(ctx, out)
	}
	if err := c.findCluster(ctx, proxyFlags, in); err != nil {
		return err
	}
	var release func()
	if c.kernel, release, err = in.OpenKernel(c.config); err != nil {
		return err
	}
	defer release()
	return c.print(ctx, out)
}

// print runs the command with a buffer in front of out.
func (c *command) print(ctx context.Context, out io.Writer) error {
	buffered := bufio.NewWriter(out)
	err := c.explainNoMatch(c.run(ctx, buffered))
	if flushErr := buffered.Flush(); flushErr != nil {
		return flushErr
	}
	return err
}

// command is one run of the dump.
type command struct {
	options
	config *config.Config
	kernel Kernel
	screen screen

	// At most one of these two is set: the running proxy's view, or a store from which to plan a dry view.
	proxyView *view
	store     *cluster.Store
	// noProxyView says why a running proxy gave no view, and noCluster says why the cluster could not be listed.
	noProxyView, noCluster error

	// ejections are the endpoints that the running proxy's outlier detection has ejected. They are an input for planning the
	// store.
	ejections map[cluster.Name]plan.Ejections

	// status is the running proxy's answer to --status.
	status *output.Status

	proxy proxyClient
}

// screen is what the output may use besides text.
type screen struct{ redraw, colour bool }

func screenOf(terminal bool) screen {
	terminal = terminal && os.Getenv("TERM") != "dumb"
	return screen{redraw: terminal, colour: terminal && os.Getenv("NO_COLOR") == ""}
}

// run prints what the options ask for. It ignores errors in writing to out: the caller gets them from Flush.
func (c *command) run(ctx context.Context, out *bufio.Writer) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case c.statusOnly:
		return c.showStatus(ctx, out)
	case c.store == nil && c.proxyView == nil && (c.diff || c.explain || c.filter.namespace != ""):
		return fmt.Errorf("--diff, --explain and the names of Services need the cluster: %w", c.noCluster)
	case c.watch:
		return c.refresh(ctx, out)
	case c.connections:
		return c.showConnections(ctx, out)
	case c.diff:
		return c.showDiff(ctx, out)
	case c.explain:
		return c.showExplanations(ctx, out)
	default:
		return c.show(ctx, out)
	}
}

// show prints what the kernel holds.
func (c *command) show(ctx context.Context, out io.Writer) error {
	if c.rejected {
		return c.showRejections(ctx, out)
	}
	names, err := c.readNames()
	if err != nil {
		return err
	}
	servers, err := c.readServers(names)
	if err != nil {
		return err
	}
	switch c.format {
	case formatIPVSAdm:
		writeIPVSAdm(out, servers)
	case formatJSON:
		err = c.writeJSON(out, names, servers)
	default:
		c.writeTable(out, servers)
	}
	if err == nil && len(servers) == 0 && c.filter.hasTarget() {
		return fmt.Errorf("%w among the virtual servers; use --explain to see why a Service has no virtual server", ErrNoMatch)
	}
	return err
}

// refreshPeriod is how often --watch prints. The kernel estimates rates at the same interval
// (net/netfilter/ipvs/ip_vs_est.c).
const refreshPeriod = 2 * time.Second

func (c *command) refresh(ctx context.Context, out *bufio.Writer) error {
	for {
		var frame bytes.Buffer // so that the screen is not blank while the kernel is read
		switch {
		case c.format == formatJSON: // stays a stream of documents
		case c.screen.redraw:
			fmt.Fprintln(&frame, "\x1b[H\x1b[2J"+time.Now().Format(time.TimeOnly))
		default:
			fmt.Fprintln(&frame, "\n"+time.Now().Format(time.TimeOnly))
		}
		if err := c.show(ctx, &frame); err != nil && !errors.Is(err, ErrNoMatch) {
			return err
		}
		_, _ = frame.WriteTo(out)
		if err := out.Flush(); err != nil {
			return err
		}
		if !wait.Sleep(ctx, refreshPeriod) {
			return nil
		}
		if c.store != nil {
			c.store.Take() // nothing else empties the store's list of changes
			c.askEjections(ctx)
		} else if c.format != formatIPVSAdm || c.proxyView != nil {
			c.askProxy(ctx)
			if c.proxyView != nil {
				c.noCluster = nil
			}
		}
	}
}
