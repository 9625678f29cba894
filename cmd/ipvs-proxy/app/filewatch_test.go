package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestWatch(t *testing.T) {
	const running = "good 1"
	// Each step is what the file holds for 10 s, or a word below.
	for name, test := range map[string]struct {
		steps []string
		want  string
	}{
		"good content":               {[]string{"good 2"}, "changed"},
		"the same content":           {[]string{running}, ""},
		"bad content, told once":     {[]string{"bad 1"}, "bad 1;"},
		"bad, and then good":         {[]string{"bad 1", "bad 2", "good 2"}, "bad 1;bad 2;changed"},
		"bad, and back":              {[]string{"bad 1", running, "bad 1"}, "bad 1;<nil>;bad 1;"},
		"emptied":                    {[]string{""}, "empty;"},
		"removed, and back":          {[]string{"remove", running}, "empty;<nil>;"},
		"the cause goes by itself":   {[]string{"bad 1", "mend"}, "bad 1;changed"},
		"bad once it has been tried": {[]string{"good, and then overwritten"}, "bad 3;"},
		"a write in two steps":       {[]string{"pause"}, "bad end;"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir := t.TempDir()
				path := filepath.Join(dir, "config")
				// As the kubelet updates a ConfigMap.
				write := func(content string) {
					target := filepath.Join(dir, fmt.Sprint(time.Now().UnixNano(), content))
					link := filepath.Join(dir, "link")
					if err := errors.Join(os.WriteFile(target, []byte(content), 0o600), os.Symlink(target, link), os.Rename(link, path)); err != nil {
						t.Error(err)
					}
				}
				write(running)
				mended := make(chan struct{})
				go func() {
					for _, step := range test.steps {
						switch step {
						case "remove":
							if err := os.Remove(path); err != nil {
								t.Error(err)
							}
						case "mend":
							close(mended)
						case "pause":
							time.Sleep(interval - time.Millisecond)
							write("good start")
							time.Sleep(settleTime / 2)
							write("bad end")
						default:
							write(step)
						}
						time.Sleep(10*time.Second + time.Millisecond)
					}
				}()

				var got string
				ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
				defer cancel()
				if (fileWatch{
					Path: path, Running: []byte(running),
					Read: func() ([]byte, error) { return os.ReadFile(path) },
					Try: func(context.Context) error {
						content, _ := os.ReadFile(path)
						select {
						case <-mended:
							return nil
						default:
						}
						switch text := string(content); {
						case text == "":
							return errors.New("empty")
						case strings.HasPrefix(text, "bad"):
							return errors.New(text)
						case strings.HasSuffix(text, "overwritten"):
							write("bad 3")
						}
						return nil
					},
					Refused: func(err error) { got += fmt.Sprint(err, ";") },
				}).Run(ctx) {
					got += "changed"
				}
				<-ctx.Done()
				if got != test.want {
					t.Errorf("got %q, want %q", got, test.want)
				}
			})
		})
	}
}

func TestWatchLeavesAloneWhatIsNoFile(t *testing.T) {
	for _, path := range []string{"", os.DevNull} {
		if (fileWatch{Path: path}).Run(t.Context()) {
			t.Errorf("%q has changed", path)
		}
	}
}
