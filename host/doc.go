// Package host is this node apart from Services: its sysctls, its addresses, the
// ports that its programs listen on, and the lock that keeps it to one proxy.
package host
