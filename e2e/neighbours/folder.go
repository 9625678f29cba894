package neighbours

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// The files that the tests take from the folder of neighbours.
const (
	felixProgram      = "calico-felix"
	calicoCRDs        = "calico-crds/*.yaml"
	kubeRouterProgram = "kube-router"
	flannelProgram    = "flanneld"
	speakerProgram    = "speaker"
	metalLBCRDs       = "metallb-crds/*.yaml"
)

// needs lists the files of each test.
var needs = map[string][]string{
	"TestFelixIPTables":         {felixProgram, calicoCRDs},
	"TestFelixLegacyIPTables":   {felixProgram, calicoCRDs},
	"TestFelixNFTables":         {felixProgram, calicoCRDs},
	"TestKubeRouterWithFlannel": {kubeRouterProgram, flannelProgram},
	"TestMetalLB":               {speakerProgram, metalLBCRDs},
}

// Missing returns the files that these tests need and the folder lacks.
func Missing(dir string, tests []string) []string {
	var missing []string
	for _, test := range tests {
		for _, pattern := range needs[test] {
			if len(find(dir, pattern)) == 0 && !slices.Contains(missing, pattern) {
				missing = append(missing, pattern)
			}
		}
	}
	return missing
}

// find returns the paths of the folder's files that match a pattern.
func find(dir, pattern string) []string {
	names, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a malformed pattern
	for i, name := range names {
		names[i] = filepath.Join(dir, name)
	}
	return names
}
