package fetch

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

const (
	kubernetesVersion = "1.34.3"
	releaseURL        = "https://dl.k8s.io/release/v" + kubernetesVersion + "/bin/linux/" + runtime.GOARCH
)

// Kubernetes returns the path of a Kubernetes program such as "kube-apiserver".
// It takes the one on PATH, else conda-forge's build if micromamba is
// installed, else the official release.
func Kubernetes(ctx context.Context, program string) (string, error) {
	if path, err := exec.LookPath(program); err == nil {
		log.Printf("using %s", path)
		return path, nil
	}
	var condaErr error
	if _, err := exec.LookPath("micromamba"); err == nil {
		var path string
		if path, condaErr = fromConda(ctx, program); condaErr == nil {
			return path, nil
		}
	}
	dir, err := cached(program+"-"+kubernetesVersion, func(dir string) error {
		log.Printf("downloading %s/%s", releaseURL, program)
		return downloadVerified(ctx, releaseURL+"/"+program, filepath.Join(dir, program))
	})
	if err != nil {
		return "", fmt.Errorf("fetch %s (or put one on PATH): %w", program, errors.Join(condaErr, err))
	}
	return filepath.Join(dir, program), nil
}

func fromConda(ctx context.Context, program string) (string, error) {
	entry := "kubernetes-"
	pkg := "kubernetes-server="
	if program == "kubectl" {
		entry = "kubernetes-client-"
		pkg = "kubernetes-client="
	}
	dir, err := cached(entry+kubernetesVersion, func(dir string) error {
		log.Printf("installing Kubernetes %s from conda-forge into the cache", kubernetesVersion)
		return show(ctx, "", "micromamba", "create", "--yes", "--quiet", "--prefix", filepath.Join(dir, "env"),
			"--override-channels", "--channel", "conda-forge", pkg+kubernetesVersion)
	})
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(dir, "env", "bin", program))
}

// downloadVerified saves the program at url, and makes it executable only if
// it matches the checksum published beside it.
func downloadVerified(ctx context.Context, url, path string) error {
	var published strings.Builder
	if err := download(ctx, url+".sha256", &published); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := errors.Join(download(ctx, url, io.MultiWriter(file, hash, &progress{})), file.Close()); err != nil {
		return err
	}
	got := hex.EncodeToString(hash.Sum(nil))
	want := strings.TrimSpace(published.String())
	if got != want {
		return fmt.Errorf("%s has the checksum %s, but %.64q is published", url, got, want)
	}
	return os.Chmod(path, 0o755)
}

func download(ctx context.Context, url string, to io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get %s: %s", url, response.Status)
	}
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("get %s: %w", url, err)
	}
	return nil
}

// progress logs a line for every 16 MiB written to it.
type progress struct{ bytes int }

func (p *progress) Write(data []byte) (int, error) {
	const step = 16 << 20
	before := p.bytes
	p.bytes += len(data)
	if p.bytes/step > before/step {
		log.Printf("  %d MiB", p.bytes>>20)
	}
	return len(data), nil
}
