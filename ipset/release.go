package ipset

import (
	"errors"
	"time"
)

const (
	releaseLimit = 3 * time.Second
	releasePoll  = 50 * time.Millisecond
)

// OnceReleased calls try, and repeats it for up to releaseLimit while it fails with [ErrInUse]. nftables frees deleted
// rules in the background (nf_tables_trans_destroy_work), so a rule still refers to its sets for a moment after the
// kernel has acknowledged the rule's deletion.
func OnceReleased(try func() error) error {
	deadline := time.Now().Add(releaseLimit)
	for {
		if err := try(); !errors.Is(err, ErrInUse) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(releasePoll)
	}
}
