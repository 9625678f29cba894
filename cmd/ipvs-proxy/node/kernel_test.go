package node

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAMissingFeatureIsBlamedOnAModule(t *testing.T) {
	for cause, want := range map[error]string{
		unix.ENOENT:            "modprobe",
		unix.EPERM:             "NET_ADMIN capability",
		unix.ENOMEM:            "try again",
		os.ErrDeadlineExceeded: "try again",
	} {
		if err := withFix(fmt.Errorf("ask: %w", cause), "modprobe"); !strings.HasSuffix(err.Error(), want) {
			t.Errorf("got %q, want it to end in %q", err, want)
		}
	}
}
