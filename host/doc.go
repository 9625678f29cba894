// Package host reads and sets the state of this node that belongs to no Service: its sysctls, its addresses,
// the ports that its programs listen on, and the lock that allows only one proxy to run.
package host
