package node

import (
	"testing"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

func TestWantedTimeouts(t *testing.T) {
	seconds := func(tcp, fin, udp int) ipvs.Timeouts {
		return ipvs.Timeouts{TCP: time.Duration(tcp) * time.Second, TCPFin: time.Duration(fin) * time.Second, UDP: time.Duration(udp) * time.Second}
	}
	for name, test := range map[string]struct{ configured, have, want ipvs.Timeouts }{
		"the stock TCP timeout is raised": {seconds(0, 0, 0), seconds(900, 120, 300), seconds(7500, 120, 300)},
		"the operator's own is left":      {seconds(0, 0, 0), seconds(600, 10, 20), seconds(600, 10, 20)},
		"configured values win, even 900": {seconds(900, 5, 6), seconds(900, 120, 300), seconds(900, 5, 6)},
		"fractions cannot be stored":      {ipvs.Timeouts{UDP: 1500 * time.Millisecond}, seconds(1, 1, 1), seconds(1, 1, 1)},
	} {
		if got := wantedTimeouts(test.configured, test.have); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}
