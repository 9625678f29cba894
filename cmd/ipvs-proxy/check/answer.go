package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// checkAnswer runs "check answer FILE [flags]": it checks this node, and writes the findings to FILE. It succeeds
// even if a finding is marked FAIL, because the kubelet would restart a failed container again and again.
func checkAnswer(ctx context.Context, out io.Writer, version string, args []string) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return fmt.Errorf("%w: check answer takes a file, and then the proxy's flags", config.ErrUsage)
	}
	cfg, err := config.Parse(args[1:])
	switch {
	case errors.Is(err, pflag.ErrHelp):
		config.Usage(out)
		return nil
	case err == nil && cfg.Action() != "":
		err = fmt.Errorf("check cannot be combined with %s", cfg.Action())
		cfg = nil
	}
	r := &report{out: out, version: version, forFleet: true}
	store := r.node(ctx, checkInput{Config: cfg, ConfigErr: err})
	if ctx.Err() != nil {
		return ctx.Err() // a check that was cut short would blame the node
	}
	var name string
	var node *cluster.Node
	if store != nil {
		name = cfg.NodeName
		node = store.Node()
	}
	if err := os.WriteFile(args[0], clustercheck.EncodeAnswer(withoutIdentity(r.findings, name, node)), 0o600); err != nil {
		return fmt.Errorf("write the answer: %w", err)
	}
	return nil
}

// identityForm matches the words that differ between nodes that are otherwise alike: the local end of a connection
// in an error, a quoted Node name, and an address or range.
var identityForm = regexp.MustCompile(`\S+:\d+->|Node "[^"]*"|\d+(\.\d+){3}(/\d+)?|[[:xdigit:]]*(:[[:xdigit:]]*){2,}(/\d+)?`)

// withoutIdentity replaces the node's name, addresses and pod ranges in the findings with placeholders, so that nodes that
// are alike give equal answers. It also deletes the local end of a connection from error texts. node may be nil.
func withoutIdentity(findings []clustercheck.Finding, name string, node *cluster.Node) []clustercheck.Finding {
	placeholders := map[string]string{"Node " + strconv.Quote(name): "Node <name>"}
	if node != nil {
		for _, addr := range node.Addrs {
			bits := "/" + strconv.Itoa(addr.BitLen())
			placeholders[addr.String()] = "<address>"
			placeholders[addr.String()+bits] = "<address>" + bits
		}
		for _, prefix := range node.PodCIDRs {
			placeholders[prefix.String()] = "<range>"
		}
	}
	general := slices.Clone(findings)
	for i := range general {
		general[i].Text = identityForm.ReplaceAllStringFunc(general[i].Text, func(word string) string {
			if strings.HasSuffix(word, "->") {
				return ""
			}
			return cmp.Or(placeholders[word], word)
		})
	}
	return general
}
