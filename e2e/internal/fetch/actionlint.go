package fetch

import (
	"context"
	"fmt"
	"log"
	"os/exec"
	"path/filepath"
)

const actionlintVersion = "1.7.12"

// Actionlint returns the path of actionlint. It uses the program on PATH if there is one.
// Otherwise it installs conda-forge's build, or compiles the program if micromamba is missing.
func Actionlint(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("actionlint"); err == nil {
		log.Printf("using %s", path)
		return path, nil
	}
	dir, err := cached("actionlint-"+actionlintVersion, func(dir string) error {
		prefix := filepath.Join(dir, "env")
		log.Printf("installing actionlint %s into the cache", actionlintVersion)
		if _, err := exec.LookPath("micromamba"); err != nil {
			return show(ctx, dir, "env", "GOBIN="+prefix+"/bin", "go", "install", "github.com/rhysd/actionlint/cmd/actionlint@v"+actionlintVersion)
		}
		return show(ctx, "", "micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "actionlint="+actionlintVersion)
	})
	if err != nil {
		return "", fmt.Errorf("fetch actionlint (or put one on PATH): %w", err)
	}
	return filepath.Join(dir, "env/bin/actionlint"), nil
}
