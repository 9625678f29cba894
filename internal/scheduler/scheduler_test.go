package scheduler

import "testing"

func TestKnown(t *testing.T) {
	for name, want := range map[string]bool{"rr": true, "mh": true, "twos": true, "": false, "RR": false, "ip_vs_rr": false} {
		if got := Known(name); got != want {
			t.Errorf("Known(%q) = %t, want %t", name, got, want)
		}
	}
}
