//go:build cluster

package cluster

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"
)

const (
	root = "../.."
	// pageImage is $IMAGE. It is not the manifests' name, so that one that is not replaced shows.
	pageImage = "localhost/team/proxy:v1"
)

// migration is the shell blocks of docs/migrating.md.
type migration struct {
	check, changeTemplate, replacePod, wholeCluster, checkAnnotations, rollBack string
}

// readMigration fails if the page has a block that no test knows.
func readMigration(t *testing.T) migration {
	var m migration
	blocks := shellBlocks(t, "docs/migrating.md")
	steps := []*string{&m.check, &m.changeTemplate, &m.replacePod, &m.wholeCluster, &m.checkAnnotations, &m.rollBack}
	if len(blocks) != len(steps) {
		t.Fatalf("docs/migrating.md has %d shell blocks, and the tests run %d", len(blocks), len(steps))
	}
	for i, step := range steps {
		*step = blocks[i]
	}
	return m
}

func shellBlocks(t *testing.T, page string) (blocks []string) {
	text, err := os.ReadFile(root + "/" + page)
	must(t, err)
	for _, match := range regexp.MustCompile("(?ms)^```sh\n(.*?)^```$").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

// paste runs shell blocks on the host, as an operator would, and stops at an error.
func (l *lab) paste(t *testing.T, blocks ...string) {
	t.Helper()
	for _, block := range blocks {
		began := time.Now()
		out, err := l.try("bash", "-e", "-o", "pipefail", "-c", "cd "+root+"; IMAGE="+pageImage+" NODE="+firstNode+"\n"+block)
		must(t, err)
		t.Logf("%s%s\n(%.0fs)", block, strings.TrimSpace(out), time.Since(began).Seconds())
	}
}
