// Package doclinks finds broken links in the manual, and broken mentions of the manual in source files.
// Its test checks this repository.
package doclinks

import (
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
)

// The index of the manual is this section of this page.
const (
	indexPage    = "README.md"
	indexSection = "documentation"
)

var (
	// skippedFolders hold what git and make write, and this package, whose tests mention pages that do not exist.
	skippedFolders = []string{".git", "bin", "dist", "tools/doclinks"}
	// sourcePattern matches the names of the files that are searched for mentionPattern.
	sourcePattern  = regexp.MustCompile(`\.(go|ya?ml|json|tpl|txt|service)$|^(Makefile|Dockerfile)$`)
	mentionPattern = regexp.MustCompile(`\b(docs/[\w/-]+\.md(?:#[\w-]+)?)`)
)

// A repository is what Check has read. All keys are paths from the root.
type repository struct {
	exists   map[string]bool
	pages    map[string]page
	mentions map[string][]link
}

// Check returns one line for each broken link, and for each page under docs/ that the README's index lacks.
// It does not check links to other sites.
func Check(root fs.FS) ([]string, error) {
	repo, err := read(root)
	if err != nil {
		return nil, err
	}
	var faults []string
	for _, file := range slices.Sorted(maps.Keys(repo.exists)) {
		faults = append(faults, repo.checkLinks(file, path.Dir(file), repo.pages[file].links)...)
		faults = append(faults, repo.checkLinks(file, ".", repo.mentions[file])...)
	}
	return append(faults, repo.checkIndex()...), nil
}

func read(root fs.FS) (repository, error) {
	repo := repository{exists: map[string]bool{}, pages: map[string]page{}, mentions: map[string][]link{}}
	err := fs.WalkDir(root, ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		repo.exists[file] = true
		if entry.IsDir() && slices.Contains(skippedFolders, file) {
			return fs.SkipDir
		}
		isPage := path.Ext(file) == ".md"
		if entry.IsDir() || !isPage && !sourcePattern.MatchString(entry.Name()) {
			return nil
		}
		text, err := fs.ReadFile(root, file)
		if err != nil {
			return err
		}
		if isPage {
			repo.pages[file] = parsePage(string(text))
		} else {
			repo.mentions[file] = findLinks(string(text), mentionPattern)
		}
		return nil
	})
	return repo, err
}

// checkLinks returns the faults of a file's links, whose targets are relative to the folder.
func (r repository) checkLinks(file, folder string, links []link) []string {
	var faults []string
	for _, l := range links {
		if _, err := r.resolve(file, folder, l.target); err != nil {
			faults = append(faults, fmt.Sprintf("%s:%d: %s: %v", file, l.line, l.target, err))
		}
	}
	return faults
}

// resolve returns the file that a link's target names, or "" for a link to another site.
func (r repository) resolve(file, folder, target string) (string, error) {
	parsed, err := url.Parse(target)
	if err != nil {
		return "", err
	}
	if parsed.IsAbs() || parsed.Host != "" {
		return "", nil
	}
	if path.IsAbs(parsed.Path) {
		folder = "."
	}
	if parsed.Path != "" {
		file = path.Join(folder, parsed.Path)
	}
	if !r.exists[file] {
		return "", fmt.Errorf("%s does not exist", file)
	}
	linked, isPage := r.pages[file]
	if isPage && parsed.Fragment != "" && !linked.anchors[parsed.Fragment] {
		return "", fmt.Errorf("%s has no heading with the anchor #%s", file, parsed.Fragment)
	}
	return file, nil
}

func (r repository) checkIndex() []string {
	index := r.pages[indexPage]
	listed := map[string]bool{}
	for _, l := range index.links {
		file, err := r.resolve(indexPage, ".", l.target)
		if err == nil && index.sections[l.line-1] == indexSection {
			listed[file] = true
		}
	}
	var faults []string
	for _, file := range slices.Sorted(maps.Keys(r.pages)) {
		if strings.HasPrefix(file, "docs/") && !listed[file] {
			faults = append(faults, fmt.Sprintf("%s: the index at %s#%s has no link to this page", file, indexPage, indexSection))
		}
	}
	return faults
}
