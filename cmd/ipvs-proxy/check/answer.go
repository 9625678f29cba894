package check

import (
	"cmp"
	"context"
	"encoding/json"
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
	"github.com/ipvs-proxy/ipvs-proxy/config"
)

// An answer is one node's findings, as a JSON list in its pod's termination message.
const (
	maxAnswerBytes = 4096 // the kubelet keeps no more
	maxTextRunes   = 500  // so that the gravest finding always fits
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
	if err := os.WriteFile(args[0], encodeAnswer(withoutIdentity(r.findings, name, node)), 0o600); err != nil {
		return fmt.Errorf("write the answer: %w", err)
	}
	return nil
}

// identityForm matches the words that differ between nodes that are otherwise alike: the local end of a connection
// in an error, a quoted Node name, and an address or range.
var identityForm = regexp.MustCompile(`\S+:\d+->|Node "[^"]*"|\d+(\.\d+){3}(/\d+)?|[[:xdigit:]]*(:[[:xdigit:]]*){2,}(/\d+)?`)

// withoutIdentity replaces the node's name, addresses and pod ranges in the findings with placeholders, so that nodes that
// are alike give equal answers. It also deletes the local end of a connection from error texts. node may be nil.
func withoutIdentity(findings []finding, name string, node *cluster.Node) []finding {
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

// encodeAnswer returns the findings as JSON of at most maxAnswerBytes. It cuts each text after maxTextRunes. If the JSON is
// still too long, it drops the least grave findings, starting from the end, and adds a finding that says so.
func encodeAnswer(findings []finding) []byte {
	kept := slices.Clone(findings)
	for i := range kept {
		if text := []rune(kept[i].Text); len(text) > maxTextRunes {
			kept[i].Text = string(text[:maxTextRunes]) + "..."
		}
	}
	var note []finding
	for {
		encoded, _ := json.Marshal(slices.Concat(kept, note)) // strings always encode
		if len(encoded) <= maxAnswerBytes {
			return encoded
		}
		least := 0
		for i := range kept {
			if kept[i].Mark.gravity() <= kept[least].Mark.gravity() {
				least = i
			}
		}
		note = []finding{{kept[least].Mark, "answer", "more lines such as these are in the pod's log"}}
		kept = slices.Delete(kept, least, least+1)
	}
}

func decodeAnswer(message string) (findings []finding, ok bool) {
	err := json.Unmarshal([]byte(message), &findings)
	return findings, err == nil && len(findings) > 0 && !slices.ContainsFunc(findings, func(f finding) bool { return f.Mark.gravity() < 0 })
}
