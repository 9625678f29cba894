package check

import (
	"strings"
	"testing"
)

func TestASmallConnectionTableGetsTheLineForModprobe(t *testing.T) {
	for current, want := range map[int]bool{12: true, 16: true, 17: false, 20: false} {
		var out strings.Builder
		(&report{out: &out}).connectionTable(current, 18)
		if strings.Contains(out.String(), `"options ip_vs conn_tab_bits=18"`) != want {
			t.Errorf("with conn_tab_bits=%d, check printed %q", current, out.String())
		}
	}
}
