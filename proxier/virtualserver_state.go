package proxier

// serverState is the life cycle of a virtual server. Only its methods change it.
type serverState struct {
	existence existence
	trust     trust
	// retrying is set if the last sync that took the virtual server has left it for a retry.
	retrying bool
}

// existence is what the kernel is remembered to hold: serverAbsent → (serverFilling →) serverPresent → serverAbsent.
type existence uint8

const (
	serverAbsent  existence = iota
	serverFilling           // it was just created, and has too many real servers for one sync to add
	serverPresent
)

// trust says how far the memory of a virtual server can be believed. Unless it is trusted, the kernel is read before the next diff.
type trust uint8

const (
	trusted     trust = iota
	doubted           // a check beside the loop has asked for a new read; a difference is reported as someone else's change
	realsUnread       // it was listed at start, and its real servers are still to be read
	untrusted         // a call has failed, or it was never read, so a difference is expected
)

func (s serverState) exists() bool    { return s.existence != serverAbsent }
func (s serverState) filling() bool   { return s.existence == serverFilling }
func (s serverState) needsRead() bool { return s.trust != trusted }
func (s serverState) unknown() bool   { return s.trust >= realsUnread }
func (s serverState) unread() bool    { return s.trust == realsUnread }

func (s *serverState) awaitRetry() { s.retrying = true }
func (s *serverState) distrust()   { s.trust = untrusted }

// doubt is called when a check beside the loop asks for a new read of the whole virtual server.
func (s *serverState) doubt() {
	if s.unknown() {
		s.trust = untrusted
	} else {
		s.trust = doubted
	}
}

// listed is called when the list of virtual servers at start has this one.
func (s *serverState) listed() {
	s.trust = realsUnread
	s.existence = serverPresent
}

// taken is called when a sync takes the virtual server from the queue.
func (s *serverState) taken() { s.retrying = false }

// deleting is called before the virtual server is deleted. A deletion that succeeds needs no read afterwards.
// After a deletion that fails, the caller calls distrust.
func (s *serverState) deleting() { s.trust = trusted }

// forget is called when the table drops the virtual server.
func (s *serverState) forget() { s.retrying = false }

// read is called when the kernel has been read.
func (s *serverState) read(exists bool) {
	s.trust = trusted
	s.setExists(exists)
}

func (s *serverState) setExists(exists bool) {
	if !exists {
		s.existence = serverAbsent
	} else if s.existence == serverAbsent {
		s.existence = serverPresent
	}
}

// createdInPart is called after a creation that has left some real servers to a later sync.
func (s *serverState) createdInPart() { s.existence = serverFilling }

// filled is called once the real servers that createdInPart has left over have all had their write.
func (s *serverState) filled() { s.existence = serverPresent }
