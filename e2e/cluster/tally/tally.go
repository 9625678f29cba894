// Package tally is what the workload's client tells the test.
package tally

// A Tally counts all that a client has seen since it started.
type Tally struct {
	// Answers counts the new connections that were answered, by the server's version.
	Answers map[string]int
	// Held counts the answers on the one connection that stays open.
	Held int
	// Failed counts the failures of new connections and of the held connection. Failures describes the first few.
	Failed   int
	Failures []string
}
