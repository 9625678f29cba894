package hostfirewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/netfilter/legacy"
)

// Replies from real servers cross FORWARD. Without the xtables lock we cannot add our jump to AcceptChain there.
// This file tells whether the host's own rules accept the replies, so that the proxy can run all the same.

var native = binary.NativeEndian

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

// matchesReplies reports whether a match holds for all established and related packets.
func matchesReplies(match legacy.Extension) bool {
	switch {
	case match.Name == "state" && len(match.Data) >= 4:
		return native.Uint32(match.Data)&establishedOrRelated == establishedOrRelated
	case match.Name == "conntrack" && match.Revision == 3 && len(match.Data) >= sizeofConntrackInfo:
		return native.Uint16(match.Data[offMatchFlags:])&^stateAlias == matchState && native.Uint16(match.Data[offInvertFlags:]) == 0 &&
			native.Uint16(match.Data[offStateMask:])&establishedOrRelated == establishedOrRelated
	default:
		return false
	}
}

// acceptsReplies reports whether an entry is our jump, or accepts all established and related packets.
func acceptsReplies(e legacy.Entry) bool {
	conditions := e.Conditions()
	return e.JumpsTo == AcceptChain || !e.Selective && len(conditions) == 1 && matchesReplies(conditions[0]) && e.HasVerdict(legacy.VerdictAccept)
}

// forwardsReplies reports whether FORWARD lets replies pass: it does not drop by default, or replyVerdict finds no drop.
// KUBE-FORWARD does not count, since the next reboot removes it.
func (t legacyFilter) forwardsReplies() bool {
	return !t.builtin(Forward, unix.NF_INET_FORWARD).Drops() || t.replyVerdict(Forward, map[string]bool{}) != legacy.VerdictDrop
}

// replyVerdict returns what a chain does with a reply. It skips each rule that has a condition,
// unless that rule accepts all replies. seen holds the chains that have been searched already.
func (t legacyFilter) replyVerdict(chain string, seen map[string]bool) int {
	first := legacy.StartOf(t.Entries, chain)
	if first < 0 || seen[chain] || chain == "KUBE-FORWARD" {
		return legacy.VerdictReturn
	}
	seen[chain] = true
	for _, e := range t.Entries[first:] {
		verdict, isStandard := e.Verdict()
		switch {
		case acceptsReplies(e):
			return legacy.VerdictAccept
		case e.Selective || len(e.Conditions()) > 0:
		case e.Target.Name == "REJECT":
			return legacy.VerdictDrop
		case e.JumpsTo != "":
			verdict = t.replyVerdict(e.JumpsTo, seen)
			if verdict != legacy.VerdictReturn {
				return verdict
			}
		case isStandard && verdict < 0:
			return verdict
		}
	}
	return legacy.VerdictReturn
}

// forwardError is the error for a FORWARD chain that drops replies, or may do so. cause is why we cannot write our jump.
func forwardError(f legacy.Family, cause error) error {
	return fmt.Errorf("the FORWARD chain of %[1]s must accept replies from endpoints, and the proxy cannot add a rule for that: %[2]w; "+
		"fix that, or accept them at every boot with: %[1]s -I FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", f.Program, cause)
}

// forwardsPackets reports whether any packet of a family crosses FORWARD. The proxy switches forwarding on for IPv4 only.
// If IPv6 is not forwarded, a drop in its FORWARD chain harms nothing, and must not stop the proxy.
func forwardsPackets(f legacy.Family) bool {
	if f == legacy.IPv4 {
		return true
	}
	on, err := os.ReadFile("/proc/sys/net/ipv6/conf/all/forwarding")
	return err == nil && string(on) != "0\n"
}

// CheckLegacyForward fails if a legacy FORWARD chain drops replies, and there is no lock under which to add our jump.
// It also fails if a legacy filter table cannot be read. It ignores IPv6 while IPv6 forwarding is off.
func CheckLegacyForward() error {
	var errs []error
	for _, f := range legacy.Families {
		t, err := readLegacyFilter(f)
		if err == nil && !t.forwardsReplies() {
			err = legacy.CheckLock()
		}
		if err != nil && forwardsPackets(f) {
			errs = append(errs, forwardError(f, err))
		}
	}
	return errors.Join(errs...)
}
