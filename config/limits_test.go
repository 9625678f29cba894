package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/fuzztest"
)

func TestFilesPastALimitAreRefused(t *testing.T) {
	for want, text := range map[string]string{
		"larger than the limit of 1048576 bytes": strings.Repeat("#", maxFileBytes),
		"nested more than 64 levels deep":        fuzztest.DeepYAML(),
		"aliases expand to more than 8 MiB":      fuzztest.AliasBomb(),
	} {
		_, err := parse(t, header+text, "")
		if got := fmt.Sprint(err); !strings.Contains(got, "config.conf") || !strings.Contains(got, want) {
			t.Errorf("got %s, want the file's name and %q", got, want)
		}
	}
}
