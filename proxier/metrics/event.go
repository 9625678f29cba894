package metrics

import (
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const (
	// nodeSlots caps the Events that all nodes together store for one Service and one node-specific reason. Each node hashes
	// its name to one of this many Event names. For EndpointEjected, the cap applies to each distinct message.
	nodeSlots = 8
	// maxMessage is the API's limit, in bytes.
	maxMessage = 1024
)

var sameOnEveryNode = []Reason{InvalidValue, AddressConflict, TooLarge, FamilyUnguarded}

// eventFor turns a problem into an Event. The Event's name includes a hash, and the API server stores only the first Event
// of each name. For a reason in sameOnEveryNode, the hash covers the message, so all nodes that report the problem create
// the same object. For a Service's other reasons, the hash covers the node's slot (see nodeSlots). For a problem of the
// node, it covers the node's name.
func eventFor(problem Problem, nodeName string) cluster.Event {
	subject := problem.Service.Name
	message := problem.Message
	variant := problem.Message
	switch {
	case problem.Service == cluster.Name{}:
		subject = "ipvs-proxy"
		variant = nodeName // hashed, because a Node's name may be too long to be a part of the Event's name
		if problem.Reason == ConfigRefused {
			variant += "\x00" + message // each refused edit gets its own Event
		}
	case !slices.Contains(sameOnEveryNode, problem.Reason):
		message = "On node " + nodeName + ": " + message
		variant = strconv.Itoa(int(crc32.ChecksumIEEE([]byte(nodeName)) % nodeSlots))
		if problem.Reason == EndpointEjected {
			variant += "\x00" + problem.Message // each ejected endpoint gets its own Event
		}
	}
	sum := sha256.Sum256([]byte(problem.UID + "\x00" + string(problem.Reason) + "\x00" + variant))
	return cluster.Event{
		Name:    fmt.Sprintf("%s.%x", subject, sum[:8]),
		Service: problem.Service,
		UID:     problem.UID,
		Reason:  string(problem.Reason),
		Message: printable(message),
	}
}

// printable returns one line that fits an Event and is safe in a terminal.
func printable(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	return strings.ToValidUTF8(text[:min(len(text), maxMessage)], "")
}
