package doclinks

import (
	"fmt"
	"regexp"
	"strings"
)

// A link is a target as it is written in a file, such as "../README.md#limits".
type link struct {
	line   int
	target string
}

// A page is a parsed Markdown file.
type page struct {
	links   []link
	anchors map[string]bool
	// sections holds the anchor of the level 2 heading that each line is under. The first line has the index 0.
	sections []string
}

var (
	fencePattern   = regexp.MustCompile("^[ \t>]*(`{3,}|~{3,})([^`]*)$")
	headingPattern = regexp.MustCompile(`^ {0,3}(#{1,6})[ \t]+(.*?)(?:[ \t]+#+)?\s*$`)
	// notProsePattern matches a code span or an HTML comment. A code span may continue on the next line.
	notProsePattern = regexp.MustCompile("``[^\n]+?``|`(?:[^`\n]|\n[^`\n])+`|(?s:<!--.*?-->)")
	// linkPatterns capture the target of an inline link or image, of a reference definition, and of an HTML tag.
	linkPatterns = []*regexp.Regexp{
		regexp.MustCompile(`\]\(\s*(<[^>\n]*>|[^\s)]+)`),
		regexp.MustCompile(`(?m)^ {0,3}\[[^^\]\n][^\]\n]*\]:[ \t]*(<[^>\n]*>|\S+)`),
		regexp.MustCompile(`<\w+\s[^>]*?\b(?:href|src)="([^"]*)"`),
	}
	htmlAnchorPattern = regexp.MustCompile(`<a\s[^>]*?\b(?:id|name)="([^"]*)"`)
	linkTargetPattern = regexp.MustCompile(`\]\([^)]*\)`)
	notInSlugPattern  = regexp.MustCompile(`[^\pL\pM\p{Nd}_ -]`)
)

func parsePage(text string) page {
	lines := linesWithoutCodeBlocks(text)
	p := page{anchors: map[string]bool{}}
	section := ""
	for _, line := range lines {
		if heading := headingPattern.FindStringSubmatch(line); heading != nil {
			anchor := p.addAnchor(slug(heading[2]))
			if heading[1] == "##" {
				section = anchor
			}
		}
		p.sections = append(p.sections, section)
	}

	prose := notProsePattern.ReplaceAllStringFunc(strings.Join(lines, "\n"), func(code string) string {
		return "code" + strings.Repeat("\n", strings.Count(code, "\n"))
	})
	for _, pattern := range linkPatterns {
		p.links = append(p.links, findLinks(prose, pattern)...)
	}
	for _, match := range htmlAnchorPattern.FindAllStringSubmatch(prose, -1) {
		p.anchors[match[1]] = true
	}
	return p
}

// linesWithoutCodeBlocks splits the text into lines, and empties the lines of fenced code blocks.
func linesWithoutCodeBlocks(text string) []string {
	lines := strings.Split(text, "\n")
	openFence := ""
	for i, line := range lines {
		fence := fencePattern.FindStringSubmatch(line)
		switch {
		case fence == nil && openFence == "":
			continue
		case openFence == "":
			openFence = fence[1]
		case fence != nil && strings.HasPrefix(fence[1], openFence) && strings.TrimSpace(fence[2]) == "":
			openFence = ""
		}
		lines[i] = ""
	}
	return lines
}

// findLinks returns a link for the first group of each match of the pattern.
func findLinks(text string, pattern *regexp.Regexp) []link {
	var links []link
	line := 1
	counted := 0
	for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
		line += strings.Count(text[counted:match[2]], "\n")
		counted = match[2]
		links = append(links, link{line: line, target: strings.Trim(text[match[2]:match[3]], "<>")})
	}
	return links
}

// slug returns the anchor that GitHub gives a heading: lower case, no punctuation, and a hyphen for each space.
func slug(heading string) string {
	text := linkTargetPattern.ReplaceAllString(heading, "")
	text = notInSlugPattern.ReplaceAllString(strings.ToLower(text), "")
	return strings.ReplaceAll(text, " ", "-")
}

// addAnchor records a heading's anchor and returns it. GitHub adds "-1", "-2" and so on to a repeated anchor.
func (p *page) addAnchor(name string) string {
	anchor := name
	for n := 1; p.anchors[anchor]; n++ {
		anchor = fmt.Sprintf("%s-%d", name, n)
	}
	p.anchors[anchor] = true
	return anchor
}
