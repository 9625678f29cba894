package source

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// maxNodeSelector is the length of the longest node selector, in bytes.
const maxNodeSelector = 4096

func readNodeSelector(b *cluster.Balancing, text string) error {
	switch {
	case text == "":
		return errors.New("it is empty: write a label selector such as edge=yes, or remove the annotation")
	case len(text) > maxNodeSelector:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxNodeSelector)
	}
	selector, err := labels.Parse(text)
	if err != nil {
		// The library's message is quoted, because it repeats parts of text as they are.
		cause := strings.TrimPrefix(err.Error(), "unable to parse requirement: ")
		return fmt.Errorf("it is not a label selector such as edge=yes: %.110q", strings.TrimPrefix(cause, "<nil>: "))
	}
	b.NodeSelector = selector
	return nil
}

var (
	quotesAndBraces = regexp.MustCompile("[\"'`“”‘’{}]")
	colonForEquals  = regexp.MustCompile(` *: *`)
	// otherAnd matches what people write for the comma between two requirements.
	otherAnd = regexp.MustCompile(`\s*(\n|;|&&?|,| and | AND )\s*`)
	// spaceForComma matches two requirements with only spaces between them, and captures the text on both sides.
	spaceForComma = regexp.MustCompile(`(=[\w.-]+) +([\w./-]+!?=)`)
)

// guessNodeSelector rewrites text that looks like a pod's nodeSelector, or that has other separators than commas.
// It keeps the letter case, which matters in labels.
func guessNodeSelector(text string) []string {
	text = quotesAndBraces.ReplaceAllString(text, "")
	text = colonForEquals.ReplaceAllString(text, "=")
	text = otherAnd.ReplaceAllString(text, ",")
	text = spaceForComma.ReplaceAllString(text, "$1,$2")
	return []string{strings.Trim(text, ", ")}
}
