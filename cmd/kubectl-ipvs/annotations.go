package main

import (
	"github.com/spf13/cobra"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
)

func init() { commands = append(commands, newAnnotationsCommand) }

// annotationList is the JSON document of the command "annotations".
type annotationList struct {
	Annotations []source.Annotation `json:"annotations"`
}

func newAnnotationsCommand(p *plugin) *cobra.Command {
	return &cobra.Command{
		Use:               "annotations",
		Short:             "List the annotations that a Service can have, with an example of each",
		Long:              "Lists the annotations that a Service can have, with an example of each. It needs no cluster.",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(*cobra.Command, []string) error { return p.printAnnotations() },
	}
}

// printAnnotations prints each example as a line of YAML that can be pasted under metadata.annotations.
func (p *plugin) printAnnotations() error {
	annotations := source.Annotations()
	if p.format == formatJSON {
		return printJSON(p.stdout, annotationList{annotations})
	}
	for _, annotation := range annotations {
		printLine(p.stdout, "# %s", annotation.Meaning)
		printLine(p.stdout, "%s: %q", annotation.Key, annotation.Example)
		printLine(p.stdout, "")
	}
	printLine(p.stdout, "# To set one:             kubectl annotate service SERVICE %s=%s", annotations[0].Key, annotations[0].Example)
	printLine(p.stdout, "# To see its effect:      kubectl ipvs explain SERVICE")
	return nil
}
