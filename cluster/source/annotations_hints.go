package source

import (
	"fmt"
	"strings"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// synonyms maps the words of other load balancers, as the function letters returns them, to our values.
var synonyms = map[string]string{
	"roundrobin": "rr", "weightedroundrobin": "wrr",
	"leastconn": "lc", "leastconnection": "lc", "leastconnections": "lc",
	"weightedleastconnection": "wlc", "weightedleastconnections": "wlc",
	"maglev": "mh", "sourcehash": "sh", "iphash": "sh",
	"yes": "true", "on": "true", "enable": "true", "enabled": "true",
	"no": "false", "off": "false", "disable": "false", "disabled": "false",
	"dsr": "direct", "directserverreturn": "direct", "masq": "nat", "masquerade": "nat",
}

// maxHinted is the length of the longest value that gets a hint.
const maxHinted = 80

// hint returns the end of the message about an invalid value. It suggests the first of the annotation's guesses that
// is valid. It returns "" if there is none.
func (a Annotation) hint(text string) string {
	if len(text) > maxHinted {
		return ""
	}
	guesses := guessWords
	if a.guesses != nil {
		guesses = a.guesses
	}
	for _, guess := range guesses(text) {
		if guess != "" && a.read(&cluster.Balancing{}, guess) == nil {
			return fmt.Sprintf("; did you mean %q?", guess)
		}
	}
	return ""
}

// guessWords returns values that differ from text only in quotes, letter case or separators, and a synonym.
func guessWords(text string) []string {
	plain := strings.ToLower(unquoted(text))
	words := strings.Fields(strings.ReplaceAll(plain, ";", " "))
	return []string{plain, strings.ReplaceAll(plain, "_", "-"), strings.Join(words, ","), strings.Join(words, ""), synonyms[letters(text)]}
}

func guessUnquoted(text string) []string { return []string{unquoted(text)} }

func unquoted(text string) string { return strings.Trim(text, "\"'`“”‘’[] ") }
