// Package filewatch waits for a file's content to change.
package filewatch

import (
	"bytes"
	"context"
	"os"
	"time"
)

// interval is how often the file is read. Reading it, unlike a notification,
// also sees through the swap of symbolic links by which a ConfigMap is updated.
const interval = 2 * time.Second

// Watch notes what a file holds now. The function that it returns blocks until
// the file holds something else, and reports false if ctx ends first. A file
// that is missing or empty is taken to be in the middle of an update.
func Watch(path string) func(ctx context.Context) bool {
	before := read(path)
	return func(ctx context.Context) bool {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return false
			case <-ticker.C:
			}
			if now := read(path); len(now) > 0 && !bytes.Equal(now, before) {
				return true
			}
		}
	}
}

// read leaves a pipe alone: it cannot be read twice.
func read(path string) []byte {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	content, _ := os.ReadFile(path)
	return content
}
