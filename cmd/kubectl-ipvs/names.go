package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

// The words that kubectl accepts before the slash in KIND/NAME.
var (
	serviceKindWords = []string{"service", "services", "svc"}
	podKindWords     = []string{"pod", "pods", "po"}
)

// parseName reads an argument of the form NAME, NAMESPACE/NAME or KIND/NAME. kindWords are the accepted kinds.
func (p *plugin) parseName(text string, kindWords []string) (cluster.Name, error) {
	namespace, given, err := p.namespace()
	if err != nil {
		return cluster.Name{}, err
	}
	name := cluster.Name{Namespace: namespace, Name: text}
	if prefix, rest, found := strings.Cut(text, "/"); found {
		name.Name = rest
		switch {
		case slices.Contains(kindWords, prefix):
		case given && prefix != namespace:
			return name, fmt.Errorf("%q is not in the namespace %q, which -n names", text, namespace)
		default:
			name.Namespace = prefix
		}
	}
	if err := checkNamespace(name.Namespace); err != nil {
		return name, err
	}
	if len(validation.IsDNS1123Subdomain(name.Name)) > 0 {
		return name, fmt.Errorf("%q is not the NAME or NAMESPACE/NAME of a %s", text, kindWords[0])
	}
	return name, nil
}

func checkNamespace(namespace string) error {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("%.100q is not the name of a namespace", namespace)
	}
	return nil
}

// scope selects Services: one Service, all of one namespace, or all. Empty fields select all.
type scope cluster.Name

// parseScope reads the optional argument SERVICE. Without it, the scope is the namespace of -n, or else the whole cluster.
func (p *plugin) parseScope(args []string) (scope, error) {
	if len(args) > 0 {
		if p.allNamespaces {
			return scope{}, errors.New("give either a SERVICE or -A")
		}
		name, err := p.parseName(args[0], serviceKindWords)
		return scope(name), err
	}
	namespace, given, err := p.namespace()
	if err != nil || !given || p.allNamespaces {
		return scope{}, err
	}
	return scope{Namespace: namespace}, checkNamespace(namespace)
}

// dumpArgs returns the arguments of ipvsctl-dump that select the scope, followed by more.
func (s scope) dumpArgs(more ...string) []string {
	switch {
	case s.Name != "":
		return append([]string{cluster.Name(s).String()}, more...)
	case s.Namespace != "":
		return append([]string{"--namespace=" + s.Namespace}, more...)
	}
	return more
}

// check returns an error if the answers of the nodes tell nothing about the scope.
func (s scope) check(c coverage) error {
	if s.Name != "" && c.Answered > 0 && c.matched == 0 {
		return fmt.Errorf("no node has programmed the Service %s; \"kubectl ipvs explain %[1]s\" tells why", cluster.Name(s))
	}
	return withAdvice(c.forbidden())
}

// shortName returns NAMESPACE/NAME, or "-" for the empty name.
func shortName(namespace, name string) string {
	if name == "" {
		return "-"
	}
	return namespace + "/" + name
}
