// Package ipvs programs the kernel's IP Virtual Server over netlink, and the dummy
// device that holds the virtual servers' addresses.
//
// Writes are given as a list, and many are sent in one system call, with one result for each. Errors name the
// operation and wrap the kernel's errno.
//
// The value types and the facts about schedulers build on every system, because kubectl-ipvs plans with them.
package ipvs
