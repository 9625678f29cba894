// Package nft is the vocabulary for writing nftables rules, and the client that lists and changes the kernel's ruleset.
// It knows nothing of Services, or of the tables that the proxy keeps.
//
// A rule is a list of Clauses, which Chain.Add appends to a Chain. QueueSets and QueueChains queue
// a table's content inside Transact, and the kernel applies all of it or none. Client reads.
package nft
