package filewatch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func TestWatch(t *testing.T) {
	write := func(content string) func(string) error {
		return func(dir string) error { return os.WriteFile(filepath.Join(dir, "v1"), []byte(content), 0o600) }
	}
	for name, test := range map[string]struct {
		edit func(dir string) error
		want bool
	}{
		"new content":      {write("b"), true},
		"the same content": {write("a"), false},
		"emptied":          {write(""), false},
		"removed":          {func(dir string) error { return os.Remove(filepath.Join(dir, "v1")) }, false},
		"a ConfigMap's swap": {func(dir string) error {
			at := func(name string) string { return filepath.Join(dir, name) }
			return errors.Join(os.WriteFile(at("v2"), []byte("b"), 0o600), os.Symlink("v2", at("tmp")), os.Rename(at("tmp"), at("config")))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, "config")
			if err := errors.Join(write("a")(dir), os.Symlink("v1", path)); err != nil {
				t.Fatal(err)
			}
			changed := Watch(path)
			if err := test.edit(dir); err != nil {
				t.Fatal(err)
			}
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				if got := changed(ctx); got != test.want {
					t.Errorf("changed = %v, want %v", got, test.want)
				}
			})
		})
	}
}
