package cluster

import "time"

// SetOutOfContactSince records since when the source has not been able to keep the store up to date. The zero time means
// that the source is in contact again. It records no change for Take.
func (s *Store) SetOutOfContactSince(since time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outOfContactSince = since
}

// Age returns for how long the store may have missed changes. It is 0 while the source is in contact with the cluster,
// however long ago the last change was.
func (s *Store) Age() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outOfContactSince.IsZero() {
		return 0
	}
	return time.Since(s.outOfContactSince)
}
