package xtables

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Replies from real servers cross FORWARD. Without the lock we cannot add our jump to that chain.
// This file tells whether the host's own rules accept the replies, so that the proxy can run all the same.

// Offsets and values in struct xt_conntrack_mtinfo3.
const (
	offMatchFlags       = 146
	offInvertFlags      = 148
	offStateMask        = 150
	sizeofConntrackInfo = 164

	matchState           = 1 << 0
	stateAlias           = 1 << 13 // written as "-m state"
	establishedOrRelated = 1<<1 | 1<<2
)

// matchesReplies reports whether a match takes all established and related packets.
func matchesReplies(match extension) bool {
	switch {
	case match.name == "state" && len(match.data) >= 4:
		return native.Uint32(match.data)&establishedOrRelated == establishedOrRelated
	case match.name == "conntrack" && match.revision == 3 && len(match.data) >= sizeofConntrackInfo:
		return native.Uint16(match.data[offMatchFlags:])&^stateAlias == matchState && native.Uint16(match.data[offInvertFlags:]) == 0 &&
			native.Uint16(match.data[offStateMask:])&establishedOrRelated == establishedOrRelated
	default:
		return false
	}
}

// acceptsReplies reports whether an entry is our jump, or accepts all established and related packets.
func acceptsReplies(e entry) bool {
	conditions := e.conditions()
	return e.jumpsTo == AcceptChain || !e.selective && len(conditions) == 1 && matchesReplies(conditions[0]) && e.hasVerdict(verdictAccept)
}

// forwardsReplies reports whether FORWARD, on the whole, lets replies pass.
// KUBE-FORWARD does not count, since the next reboot removes it.
func (t filter) forwardsReplies() bool {
	found := t.builtin(unix.NF_INET_FORWARD)
	return !found.Drops() || t.follow(int(t.info.HookEntry[unix.NF_INET_FORWARD]), map[int]bool{}) != verdictDrop
}

// follow returns the verdict of the chain at an offset, by the rules that hold
// for every packet and those that accept replies.
func (t filter) follow(offset int, seen map[int]bool) int {
	first, found := t.find(offset)
	if !found || seen[offset] || t.entries[first].chain == "KUBE-FORWARD" {
		return verdictReturn
	}
	seen[offset] = true
	for _, e := range t.entries[first:] {
		switch verdict, standard := e.verdict(); {
		case acceptsReplies(e):
			return verdictAccept
		case e.selective || len(e.conditions()) > 0:
		case e.target.name == "REJECT":
			return verdictDrop
		case !standard || verdict == e.offset+len(e.raw):
		case verdict < 0:
			return verdict
		default:
			verdict = t.follow(verdict, seen)
			if verdict != verdictReturn {
				return verdict
			}
		}
	}
	return verdictReturn
}

// forwardError is for replies that are dropped, or may be, while cause keeps us from accepting them.
func (f family) forwardError(cause error) error {
	return fmt.Errorf("the FORWARD chain of %[1]s must accept replies from endpoints, and the proxy cannot see to that: %[2]w; "+
		"mend that, or accept them at every boot with: %[1]s -I FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", f.program, cause)
}

// forwardsPackets reports whether any packet crosses FORWARD. The proxy switches that on for IPv4 only.
// A chain that no packet crosses is no reason to leave the other family unserved.
func (f family) forwardsPackets() bool {
	if f == ipv4 {
		return true
	}
	on, err := os.ReadFile("/proc/sys/net/ipv6/conf/all/forwarding")
	return err == nil && string(on) != "0\n"
}

// CheckAccepts fails if a legacy FORWARD chain drops replies, and there is no lock under which to add our jump.
func CheckAccepts() error {
	var errs []error
	for _, f := range families {
		t, err := f.readFilter()
		if err == nil && !t.forwardsReplies() {
			err = checkLock()
		}
		if err != nil && f.forwardsPackets() {
			errs = append(errs, f.forwardError(err))
		}
	}
	return errors.Join(errs...)
}
