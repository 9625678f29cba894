package proxier

// serverState is the life cycle of a virtual server. Only its methods change it.
type serverState struct {
	existence existence
	trust     trust
	turn      turn
	// retrying is set from a sync that leaves it for a retry until the next one that takes it.
	retrying bool
}

// existence is what the kernel is remembered to hold: serverAbsent → (serverFilling →) serverPresent → serverAbsent.
type existence uint8

const (
	serverAbsent  existence = iota
	serverFilling           // the real servers that it was created with take several syncs
	serverPresent
)

// trust is how far that memory is to be believed. Unless it is trusted, the kernel is read before the next diff.
type trust uint8

const (
	trusted   trust = iota
	doubted         // a reader saw something else, so a difference is drift
	untrusted       // a call failed, or it was never read, so a difference is expected
)

// turn is where it waits to be looked at.
type turn uint8

const (
	notQueued turn = iota
	inQueue
	inBacklog
)

func (s serverState) exists() bool    { return s.existence != serverAbsent }
func (s serverState) filling() bool   { return s.existence == serverFilling }
func (s serverState) needsRead() bool { return s.trust != trusted }
func (s serverState) unknown() bool   { return s.trust == untrusted }

func (s *serverState) enqueue(where turn) { s.turn = where }
func (s *serverState) dequeue() {
	s.turn = notQueued
	s.retrying = false
}
func (s *serverState) awaitRetry() { s.retrying = true }
func (s *serverState) doubt()      { s.trust = max(s.trust, doubted) }
func (s *serverState) distrust()   { s.trust = untrusted }

// deleting settles any doubt, unless it fails.
func (s *serverState) deleting() { s.trust = trusted }

// forget is for an orphan that is gone.
func (s *serverState) forget() { s.retrying = false }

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

// createdInPart follows a creation that left real servers for a later sync.
func (s *serverState) createdInPart() { s.existence = serverFilling }

// synced follows each sync that has looked at it.
func (s *serverState) synced() {
	if s.filling() && s.turn == notQueued {
		s.existence = serverPresent
	}
}
