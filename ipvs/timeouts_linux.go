package ipvs

import (
	"fmt"
	"io"
	"math"
	"sync"
	"time"

	mobyipvs "github.com/moby/ipvs"
	"github.com/sirupsen/logrus"
)

// Timeouts say how long IPVS remembers an idle connection, in whole seconds.
type Timeouts struct {
	TCP    time.Duration // established
	TCPFin time.Duration // after a FIN
	UDP    time.Duration
}

// Timeouts reads the network namespace's timeouts.
func (c *Client) Timeouts() (Timeouts, error) {
	var config *mobyipvs.Config
	err := withHandle(func(h *mobyipvs.Handle) (err error) {
		config, err = h.GetConfig()
		return err
	})
	if err != nil {
		return Timeouts{}, fmt.Errorf("read IPVS timeouts: %w", err)
	}
	return Timeouts{TCP: config.TimeoutTCP, TCPFin: config.TimeoutTCPFin, UDP: config.TimeoutUDP}, nil
}

// SetTimeouts sets the timeouts that are not zero. Fractions of a second are
// dropped.
func (c *Client) SetTimeouts(t Timeouts) error {
	for _, d := range []time.Duration{t.TCP, t.TCPFin, t.UDP} {
		if d != 0 && (d < time.Second || d > math.MaxInt32*time.Second) {
			return fmt.Errorf("set IPVS timeouts: %s is not between 1 and %d seconds", d, math.MaxInt32)
		}
	}
	err := withHandle(func(h *mobyipvs.Handle) error {
		return h.SetConfig(&mobyipvs.Config{TimeoutTCP: t.TCP, TimeoutTCPFin: t.TCPFin, TimeoutUDP: t.UDP})
	})
	if err != nil {
		return fmt.Errorf("set IPVS timeouts (TCP %s, after FIN %s, UDP %s): %w", t.TCP, t.TCPFin, t.UDP, err)
	}
	return nil
}

// withHandle opens a handle of the moby/ipvs library, runs call and closes the handle.
// No deadline is needed, because the kernel answers within the system call that sends the request.
func withHandle(call func(*mobyipvs.Handle) error) error {
	h, err := newHandle()
	if err != nil {
		return err
	}
	defer h.Close()
	return call(h)
}

var logrusMu sync.Mutex // protects the swap of logrus's output

// newHandle opens a handle with logrus muted. The library runs modprobe and logs a warning if
// that program is missing. The warning is useless, because Open has shown that IPVS is loaded.
func newHandle() (*mobyipvs.Handle, error) {
	logrusMu.Lock()
	defer logrusMu.Unlock()
	defer logrus.SetOutput(logrus.StandardLogger().Out)
	logrus.SetOutput(io.Discard)
	return mobyipvs.New("")
}
