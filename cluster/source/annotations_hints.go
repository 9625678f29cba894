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

// hint returns the end of the message about an invalid value. It suggests a valid value that differs only in quotes,
// letter case or separators, or that is a synonym. It returns "" if there is no such value.
func (a Annotation) hint(text string) string {
	if len(text) > maxHinted {
		return ""
	}
	plain := strings.ToLower(strings.Trim(text, "\"'`“”‘’[] "))
	words := strings.Fields(strings.ReplaceAll(plain, ";", " "))
	for _, guess := range []string{plain, strings.ReplaceAll(plain, "_", "-"), strings.Join(words, ","), strings.Join(words, ""), synonyms[letters(text)]} {
		if guess != "" && a.read(&cluster.Balancing{}, guess) == nil {
			return fmt.Sprintf("; did you mean %q?", guess)
		}
	}
	return ""
}
