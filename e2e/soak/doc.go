// Package soak keeps the proxy under load and faults for a long time, and looks
// for lost connections and leaks. Run it with "make soak".
package soak
