package app

import (
	"bytes"
	"context"
	"os"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/internal/wait"
)

const (
	// interval is how often the file is read. Reading it, unlike a notification,
	// also sees through the swap of symbolic links by which a ConfigMap is updated.
	interval = 2 * time.Second
	// settleTime is how long new content must last, to be more than a step of a write.
	settleTime = 500 * time.Millisecond
	// retryPeriod is how often refused content is tried again, since the cause may lie outside the file.
	retryPeriod = time.Minute
)

// fileWatch follows one file.
type fileWatch struct {
	Path string
	// Running is the content that is in force.
	Running []byte
	Read    func() ([]byte, error)
	// Try tells why the file, as it is now, will not do.
	Try func(context.Context) error
	// Refused gets the first of Try's errors for each content, and nil when Running is back.
	Refused func(error)
}

// Run blocks until the file holds other content that Try accepts, and reports
// false if ctx ends first. A file that cannot be read counts as an empty one.
func (w fileWatch) Run(ctx context.Context) bool {
	if info, err := os.Stat(w.Path); w.Path == "" || err == nil && !info.Mode().IsRegular() {
		return false // a pipe cannot be read twice
	}
	last := w.Running
	tried := time.Time{}
	for wait.Sleep(ctx, interval) {
		content := w.read()
		isNew := !bytes.Equal(content, last)
		if bytes.Equal(content, w.Running) {
			if isNew {
				w.Refused(nil)
			}
			last = content
			continue
		}
		if !isNew && time.Since(tried) < retryPeriod || !wait.Sleep(ctx, settleTime) || !bytes.Equal(content, w.read()) {
			continue
		}
		err := w.Try(ctx)
		if ctx.Err() != nil || !bytes.Equal(content, w.read()) {
			continue // the answer may be about other content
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
