package fetch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestDownloadIsExecutableOnlyIfVerified(t *testing.T) {
	checksum := &fstest.MapFile{Data: fmt.Appendf(nil, "%x\n", sha256.Sum256([]byte("program")))}
	server := httptest.NewServer(http.FileServerFS(fstest.MapFS{
		"intact":         {Data: []byte("program")},
		"intact.sha256":  checksum,
		"altered":        {Data: []byte("something else")},
		"altered.sha256": checksum,
		"unlisted":       {Data: []byte("program")},
	}))
	defer server.Close()

	for name, wantErr := range map[string]string{"intact": "", "altered": "has the checksum", "unlisted": "404"} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), name)
			err := downloadVerified(t.Context(), server.URL+"/"+name, path)
			if (err == nil) != (wantErr == "") || err != nil && !strings.Contains(err.Error(), wantErr) {
				t.Errorf("error = %v, want %q", err, wantErr)
			}
			if _, err := exec.LookPath(path); (err == nil) != (wantErr == "") {
				t.Errorf("executable = %t, want %t", err == nil, wantErr == "")
			}
		})
	}
}

func TestCacheKeepsOnlyFinishedEntries(t *testing.T) {
	cache := t.TempDir()
	t.Setenv("LAB_CACHE", cache)
	interrupted := errors.New("interrupted")

	if _, err := cached("entry", func(string) error { return interrupted }); !errors.Is(err, interrupted) {
		t.Fatalf("error = %v, want %v", err, interrupted)
	}
	if left, _ := os.ReadDir(cache); len(left) > 0 {
		t.Fatalf("a failed download left %v", left)
	}
	fills := 0
	for range 2 {
		if _, err := cached("entry", func(string) error { fills++; return nil }); err != nil {
			t.Fatal(err)
		}
	}
	if fills != 1 {
		t.Errorf("filled the entry %d times, want once", fills)
	}
}
