package offload

import "testing"

func TestOffloadNeedsAKernelThatDeletesOffloadedFlows(t *testing.T) {
	for release, want := range map[string]bool{
		"5.10.0-35-amd64": false, "5.14.0-427.el9": false, "5.15.114": false, "5.15.115": true, "5.19.17": false,
		"6.1.31": false, "6.1.32-1": true, "6.2.16": false, "6.3.6": true, "6.4-rc1": true, "6.12.43+deb12-amd64": true, "7.0.0": true, "": false,
	} {
		if got := deletesOffloadedFlows(release); got != want {
			t.Errorf("%q: got %v, want %v", release, got, want)
		}
	}
}
