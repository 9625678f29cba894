// Package neighbours runs the proxy on two nodes beside real policy engines, a CNI and MetalLB.
// Run it with "make test-neighbours NEIGHBOURS=DIR", which gives each test a new guest.
package neighbours
