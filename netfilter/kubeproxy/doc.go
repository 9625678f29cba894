// Package kubeproxy holds all that we know of kube-proxy: its ipsets, its chains in
// either iptables backend, and whether it runs.
//
// The proxy keeps the names, types and meaning of the ipsets, so that its rules
// and kube-proxy's can act on the same sets while one takes over from the other.
package kubeproxy
