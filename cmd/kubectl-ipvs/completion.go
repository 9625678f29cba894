package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// completionTimeout keeps a shell from hanging on an API server that does not answer.
const completionTimeout = 3 * time.Second

func (p *plugin) addFlagCompletions(root *cobra.Command) {
	completeFlag(root, "namespace", p.completeNames(namespaceResource))
	completeFlag(root, "proxy-namespace", p.completeNames(namespaceResource))
	completeFlag(root, "output", cobra.FixedCompletions([]string{string(formatText), string(formatJSON)}, cobra.ShellCompDirectiveNoFileComp))
	completeFlag(root, "context", func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		config, _ := p.kubeconfig.RawConfig()
		return completions(slices.Sorted(maps.Keys(config.Contexts)), "", typed)
	})
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := command.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // the command has no such flag
	}
}

// completeService completes the first argument of a command with the names of Services.
func (p *plugin) completeService(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return p.completeNames(serviceResource)(command, args, typed)
}

// completeNames completes the names of a resource's objects. After any error, it offers no names.
func (p *plugin) completeNames(r resource) cobra.CompletionFunc {
	return func(command *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		api, err := p.newAPIClient()
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		var namespace, prefix string
		if r == serviceResource || r == podResource {
			namespace, _, _ = p.namespace()
			if before, _, found := strings.Cut(typed, "/"); found {
				prefix = before + "/"
				if !slices.Contains(slices.Concat(serviceKindWords, podKindWords), before) {
					namespace = before
				}
			}
		}
		ctx, cancel := context.WithTimeout(command.Context(), api.timeoutOr(completionTimeout))
		defer cancel()
		names, _ := listNames(ctx, api, r, selection{namespace: namespace})
		return completions(names, prefix, typed)
	}
}

// completions puts prefix before each name, and returns the results that start with what the user has typed.
func completions(names []string, prefix, typed string) ([]string, cobra.ShellCompDirective) {
	var matches []string
	for _, name := range names {
		if strings.HasPrefix(prefix+name, typed) {
			matches = append(matches, logging.Line(prefix+name))
		}
	}
	return matches, cobra.ShellCompDirectiveNoFileComp
}
