package logging

import (
	"encoding/json"
	"errors"
	"log"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"k8s.io/klog/v2"
)

type entry struct {
	Time              float64 `json:"ts"`
	Level, Msg, Value string
}

func decode(t *testing.T, out string) []entry {
	t.Helper()
	var entries []entry
	for line := range strings.Lines(out) {
		var e entry
		if err := json.Unmarshal([]byte(line), &e); err != nil || e.Time == 0 {
			t.Fatalf("line %q is not a timed JSON entry: %v", line, err)
		}
		entries = append(entries, e)
	}
	return entries
}

func TestVerbosity(t *testing.T) {
	always := []string{"info ours", "info std", "error klog", "info klog"}
	tests := map[string]struct {
		verbosity int
		more      []string
	}{
		"0 hides all detail":      {0, nil},
		"1 adds klog's level 1":   {1, []string{"debug v1"}},
		"2 adds our debug":        {2, []string{"debug v1", "debug ours"}},
		"4 adds klog's level 4":   {4, []string{"debug v1", "debug ours", "debug v4", "debug contextual"}},
		"256 does not wrap round": {256, []string{"debug v1", "debug ours", "debug v4", "debug contextual"}},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var out strings.Builder
			logger := New(&out, tt.verbosity, true)
			logger.Info("ours")
			log.Print("std")
			klog.ErrorS(errors.New("failed"), "klog")
			klog.Info("klog")
			klog.V(1).Info("v1")
			logger.Debug("ours")
			klog.V(4).InfoS("v4")
			klog.Background().V(4).Info("contextual")

			var got []string
			for _, e := range decode(t, out.String()) {
				got = append(got, e.Level+" "+e.Msg)
			}
			if want := slices.Concat(always, tt.more); !slices.Equal(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestClusterTextStaysText(t *testing.T) {
	tests := map[string]struct{ text, want string }{
		"a forged line":      {"a\nINFO b", `a\nINFO b`},
		"an escape sequence": {"\x1b[2J", `\u001b[2J`},
		"a C1 control":       {"\u009b2J\x7f", `\u009b2J\u007f`},
		"a bidi override":    {"a\u202eb", `a\u202eb`},
		"an invisible tag":   {"\U000e0041", `\udb40\udc41`},
		"a stray byte":       {"a\x9b", `a\ufffd`},
		"ordinary text":      {"größe 服务", "größe 服务"},
	}
	for name, tt := range tests {
		t.Run(name, func(t *testing.T) {
			var console, structured strings.Builder
			New(&console, 0, false).Error(tt.text, zap.String("value", tt.text))
			if want := " ERROR " + tt.want + ` {"value": "` + tt.want + "\"}\n"; !strings.HasSuffix(console.String(), want) {
				t.Errorf("console line = %q, want it to end in %q", console.String(), want)
			}

			New(&structured, 0, true).Error(tt.text, zap.String("value", tt.text))
			if strings.Count(structured.String(), tt.want) != 2 {
				t.Errorf("JSON line = %q, want %q twice", structured.String(), tt.want)
			}
			text := strings.ToValidUTF8(tt.text, "\ufffd")
			if got := decode(t, structured.String()); len(got) != 1 || got[0].Msg != text || got[0].Value != text {
				t.Errorf("JSON decodes to %+v, want one entry with %q", got, text)
			}
		})
	}
}
