package fetch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/gobuild"
)

// nftPackage matches, in apt-cache's list, the package of nft and those of its libraries.
var nftPackage = regexp.MustCompile(`(?m)^(nftables|lib\S+)$`)

// nftScript starts the unpacked nft with the loader and the libraries that were unpacked beside it,
// because it needs a newer C library than this machine has. The script starts no other program.
const nftScript = `#!/bin/sh
usr=${0%/*}/../usr
exec "$usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" --library-path "$usr/lib/x86_64-linux-gnu" "$usr/sbin/nft" "$@"
`

// NewestNFT returns the path of the nft of Debian unstable, unpacked in the cache and not installed.
// It is the only file in its folder, so that folder can go first on a PATH.
func NewestNFT(ctx context.Context) (string, error) {
	dir, err := cached("nft-newest", func(dir string) error {
		source := debianSource{suite: "sid", arch: gobuild.AMD64, names: []string{"nftables"}}
		if err := unpackPackages(ctx, source, nftPackage, dir); err != nil {
			return err
		}
		if err := os.Mkdir(filepath.Join(dir, "script"), 0o755); err != nil {
			return err
		}
		script := filepath.Join(dir, "script", "nft")
		if err := os.WriteFile(script, []byte(nftScript), 0o755); err != nil {
			return err
		}
		return show(ctx, "", script, "--version") // keeps an nft that cannot start out of the cache
	})
	if err != nil {
		return "", fmt.Errorf("fetch Debian's newest nft: %w", err)
	}
	return filepath.Join(dir, "script", "nft"), nil
}
