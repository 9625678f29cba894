//go:build !linux

package source

import "syscall"

// setUserTimeout leaves the connection as it is, because only Linux has TCP_USER_TIMEOUT. Elsewhere this package
// serves short commands, whose requests have time limits of their own.
func setUserTimeout(syscall.RawConn) error { return nil }
