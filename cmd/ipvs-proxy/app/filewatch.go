package app

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

const (
	// interval is how often the file is read. The kubelet updates a ConfigMap by swapping symbolic links, which a
	// notification on the file would miss.
	interval = 2 * time.Second
	// settleTime is how long new content must stay the same before it counts. A half-written file changes sooner.
	settleTime = 500 * time.Millisecond
	// retryPeriod is how often refused content is tried again, since the cause may lie outside the file.
	retryPeriod = time.Minute
)

// fileWatch polls the configuration file for new content.
type fileWatch struct {
	Path string
	// Running is the content that is in force.
	Running []byte
	Read    func() ([]byte, error)
	// Try returns an error if the proxy cannot start with the file as it is now.
	Try func(context.Context) error
	// Refused is called with Try's error once for each new content, and with nil when the file holds Running again.
	Refused func(error)
}

// Run blocks until the file holds other content that Try accepts, and reports false if ctx ends first. Run reports false at
// once if Path is empty or names something other than a regular file. A file that cannot be read counts as an empty file.
func (w fileWatch) Run(ctx context.Context) bool {
	if info, err := os.Stat(w.Path); w.Path == "" || err == nil && !info.Mode().IsRegular() {
		return false // a pipe cannot be read twice
	}
	last := w.Running
	tried := time.Time{}
	for wait.Sleep(ctx, wait.UntilPoll(interval)) {
		content := w.read()
		isNew := !bytes.Equal(content, last)
		if bytes.Equal(content, w.Running) {
			if isNew {
				w.Refused(nil)
			}
			last = content
			continue
		}
		if !isNew && time.Since(tried) < retryPeriod {
			continue
		}
		// All nodes read the file at the same moments. The random part keeps them from restarting together.
		if !wait.Sleep(ctx, settleTime+rand.N(interval)) || !bytes.Equal(content, w.read()) {
			continue
		}
		err := w.Try(ctx)
		if ctx.Err() != nil || !bytes.Equal(content, w.read()) {
			continue // the file changed meanwhile, so Try may have read other content
		}
		if err == nil {
			return true
		}
		if isNew {
			w.Refused(err)
		}
		last = content
		tried = time.Now()
	}
	return false
}

func (w fileWatch) read() []byte {
	content, _ := w.Read() // Try names the cause
	return content
}
