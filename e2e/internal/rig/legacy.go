package rig

import (
	"os"
	"os/exec"
	"path/filepath"
)

// legacyTools is a folder in which iptables, ip6tables and their -save and -restore commands link to the legacy backend.
const legacyTools = workDir + "/legacy"

const wipeLegacyScript = `for program in iptables-legacy ip6tables-legacy; do
		printf '*nat\nCOMMIT\n*filter\n:INPUT ACCEPT\n:FORWARD ACCEPT\nCOMMIT\n' | $program-restore
	done`

// LegacyIPTables makes kube-proxy use the legacy iptables backend.
func LegacyIPTables() Option { return func(s *proxySpec) { s.legacy = true } }

func linkLegacyTools() error {
	program, err := exec.LookPath("xtables-legacy-multi")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(legacyTools, 0o755); err != nil {
		return err
	}
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, suffix := range []string{"", "-save", "-restore"} {
			if err := os.Symlink(program, filepath.Join(legacyTools, family+suffix)); err != nil {
				return err
			}
		}
	}
	return nil
}
