// Package output holds the JSON documents that ipvsctl-dump -o json prints and kubectl-ipvs reads. docs/debugging.md
// describes them. Programs rely on them: fields may be added, and never changed or removed.
//
// It imports only the standard library, so that it builds for every operating system.
package output

import (
	"fmt"
	"time"
)

// StaleAfter is the age from which a view is stale.
const StaleAfter = time.Minute

// Freshness says how old the facts about the cluster are that a document rests on. What the document says of the kernel
// is always read at the time of the call.
type Freshness struct {
	// Source is empty in a document from a release that had no Freshness.
	Source Source `json:"source"`
	// AgeSeconds is 0 while the source is in contact with the API server. Otherwise it is the time since the last contact.
	AgeSeconds int `json:"ageSeconds"`
	// Stale is set from the age StaleAfter on.
	Stale bool `json:"stale"`
}

// Source is where the facts about the cluster come from.
type Source string

// The sources.
const (
	SourceProxy   Source = "proxy"   // the running proxy
	SourceCluster Source = "cluster" // the command has read the cluster itself
	SourceNone    Source = "none"    // the cluster could not be read, so the age means nothing
)

// NewFreshness describes a view of the given age.
func NewFreshness(source Source, age time.Duration) Freshness {
	return Freshness{Source: source, AgeSeconds: int(age / time.Second), Stale: age >= StaleAfter}
}

// Age returns AgeSeconds as a duration.
func (f Freshness) Age() time.Duration { return time.Duration(f.AgeSeconds) * time.Second }

// Warning returns the sentences to print before anything that rests on a stale view. It returns "" for any other view.
func (f Freshness) Warning() string {
	if !f.Stale {
		return ""
	}
	return fmt.Sprintf("WARNING: the view is stale. This node has had no contact with the API server for %v, "+
		"so it may have missed changes to Services and endpoints. Check the node's connection to the API server, and read the proxy's log.", f.Age())
}
