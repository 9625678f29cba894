package proxier

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"github.com/ipvs-proxy/ipvs-proxy/internal/kubeset"
	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
	"github.com/ipvs-proxy/ipvs-proxy/ipset"
)

// predecessor is the rules that kube-proxy left.
type predecessor interface {
	// Serving reports whether they forward Service traffic by themselves, without IPVS.
	Serving() (bool, error)
	Remove() error
}

type noPredecessor struct{}

func (noPredecessor) Serving() (bool, error) { return false, nil }
func (noPredecessor) Remove() error          { return nil }

// layFirstGround is layGround beside a predecessor. While that one still serves,
// our rules yield: they would take a Service from it before ours is whole.
func (p *Proxier) layFirstGround() error {
	var err error
	if p.yielding, err = p.predecessor.Serving(); err != nil {
		return err
	}
	if err = p.layGround(); errors.Is(err, ipset.ErrInUse) {
		// Its rules hold a set of the wrong type, and have to go first.
		if err = p.predecessor.Remove(); err == nil {
			err = kubeset.OnceReleased(p.layGround)
		}
	}
	return err
}

func (p *Proxier) stopYielding(*round) { p.yielding = false }

// removePredecessor removes kube-proxy's rules once ours have taken their place.
func (p *Proxier) removePredecessor(ctx context.Context) {
	for {
		var ready bool
		p.locked(func() { ready = p.ground.laid() })
		if ready {
			err := p.predecessor.Remove()
			if err == nil {
				return
			}
			p.log.Error("Cannot remove kube-proxy's rules; will retry", zap.Error(err))
		}
		if !wait.Sleep(ctx, longestRetryWait) {
			return
		}
	}
}
