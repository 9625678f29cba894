package source

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// This file finds the annotations and labels that were meant for the proxy, but whose keys the proxy does not read.

// ourName is annotationPrefix as the function letters returns it.
const ourName = "ipvsproxy"

// The most typing mistakes that a key may have in its prefix, and in its name. One more in the prefix would match
// the names of other proxies.
const (
	maxPrefixTypos = 1
	maxNameTypos   = 2
)

// otherProxies are within maxPrefixTypos of ourName, but name other things.
var otherProxies = []string{"ipfsproxy", "ipv4proxy", "ipv6proxy"}

// reportUnreadKeys adds a problem for each such annotation or label, in sorted order.
func reportUnreadKeys(given, labels map[string]string, bad *problems) {
	var found []string
	for key, value := range given {
		switch meant, ours := meantKey(key, value); {
		case isRead(key):
		case meant != "":
			found = append(found, fmt.Sprintf("annotation %.80q is ignored: the key is spelt %s", key, meant))
		case ours:
			found = append(found, fmt.Sprintf("annotation %.80q is ignored: the known annotations are %s", key, knownKeys()))
		}
	}
	for key, value := range labels {
		// A label beside the right annotation is no mistake: it lets a selector find the Service.
		meant, _ := meantKey(key, value)
		if _, annotated := given[meant]; meant != "" && !annotated {
			found = append(found, fmt.Sprintf("label %.80q is ignored: set the annotation %s instead", key, meant))
		}
	}
	slices.Sort(found)
	for _, text := range found {
		bad.addf("%s", text)
	}
}

func isRead(key string) bool {
	return slices.ContainsFunc(annotations, func(a Annotation) bool { return key == a.Key || key == a.alias })
}

// knownKeys lists the keys for a message. Only the first has the prefix.
func knownKeys() string {
	var names []string
	for _, annotation := range annotations {
		names = append(names, annotation.name())
	}
	return annotationPrefix + strings.Join(names, ", ")
}

// meantKey returns the key of the annotation that the author of key probably meant, or "". ours reports whether the
// prefix of key can only mean this proxy, whatever name follows.
func meantKey(key, value string) (meant string, ours bool) {
	if key == routerScheduler {
		return keyScheduler, false
	}
	if annotationPrefix+key == keyWeights {
		// A key without a prefix is its author's own. But only this proxy reads weight rules.
		var read cluster.Balancing
		if readWeights(&read, value) == nil && len(read.Weights) > 0 {
			return keyWeights, false
		}
	}
	lower := strings.ToLower(key)
	if !strings.Contains(lower, "ipv") && !strings.Contains(lower, "prox") {
		return "", false // the usual case, decided without an allocation
	}

	prefix, name, hasPrefix := strings.Cut(lower, "/")
	owner := strings.TrimSuffix(letters(prefix), "io")
	switch {
	case hasPrefix && owner == ourName:
		return nearestKey(name, true), true
	case hasPrefix && (owner == "ipvs" || slices.ContainsFunc(strings.Split(prefix, "."), resemblesOurName)):
		return nearestKey(name, false), false
	}
	// The slash is missing or in the wrong place, as in ipvs-proxy.weights.
	_, name, _ = strings.Cut(letters(lower), ourName)
	return nearestKey(name, false), false
}

func resemblesOurName(word string) bool {
	word = letters(word)
	return typos(word, ourName, maxPrefixTypos) <= maxPrefixTypos && !slices.Contains(otherProxies, word)
}

// nearestKey returns the key whose name is within maxNameTypos of name, or "". With partial set, it also accepts a
// name that is the start of a known name, or that contains one. A short known name such as "ping" is close to many
// other words. So it may have only one typing mistake, and counts as contained only where it is a word of its own.
func nearestKey(written string, partial bool) string {
	const shortName = 4
	name := letters(written)
	words := strings.FieldsFunc(written, func(r rune) bool { return !unicode.IsLetter(r) })
	for _, annotation := range annotations {
		known := letters(annotation.name())
		limit := maxNameTypos
		if len(known) <= shortName {
			limit = 1
		}
		if typos(name, known, limit) <= limit {
			return annotation.Key
		}
	}
	if !partial {
		return ""
	}
	const shortestStart = 4
	var containing string
	for _, annotation := range annotations {
		known := letters(annotation.name())
		if len(name) >= shortestStart && strings.HasPrefix(known, name) {
			return annotation.Key
		}
		contained := slices.Contains(words, known) || len(known) > shortName && strings.Contains(name, known)
		if contained && len(annotation.Key) > len(containing) {
			containing = annotation.Key
		}
	}
	return containing
}

// letters returns the letters and digits of text, in lower case.
func letters(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, text)
}

// typos counts the bytes that must be added, removed, replaced or swapped with a neighbour to turn a into b. It
// returns limit+1 if that takes more than limit.
func typos(a, b string, limit int) int {
	for a != "" && b != "" && a[0] == b[0] {
		a = a[1:]
		b = b[1:]
	}
	if a == "" || b == "" || limit == 0 {
		return min(len(a)+len(b), limit+1)
	}
	rest := min(typos(a[1:], b, limit-1), typos(a, b[1:], limit-1), typos(a[1:], b[1:], limit-1))
	if len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0] {
		rest = min(rest, typos(a[2:], b[2:], limit-1))
	}
	return 1 + rest
}
