package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// parseYAML parses the section twice. First yaml/v3 builds a syntax tree, which has lines and unexpanded
// aliases, and the limits are checked on that tree. Then Kubernetes' converter, sigs.k8s.io/yaml, produces the
// JSON, so that each value means the same as it does to kubectl.
func (s section) parseYAML(left *budget) ([]Document, error) {
	if len(bytes.TrimSpace(s.text)) == 0 {
		return nil, nil
	}
	if s.entries() > maxEntries {
		return s.parseLongList(left)
	}
	if err := left.takeDocument(s.line); err != nil {
		return nil, err
	}
	decoder := yamlv3.NewDecoder(bytes.NewReader(s.text))
	var root yamlv3.Node
	if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		// Prefer the converter's error, which names the line of the fault. yaml/v3 names the line where the
		// enclosing block starts.
		_, precise := yaml.YAMLToJSON(s.text)
		return nil, s.yamlError(cmp.Or(precise, err))
	}
	// The converter would silently drop whatever follows the first value.
	if err := decoder.Decode(new(yamlv3.Node)); !errors.Is(err, io.EOF) {
		return nil, s.yamlError(cmp.Or(err, errors.New("more than one document")))
	}

	top := root.Content[0]
	// YAML reads a "//" comment and the compact JSON below the comment as one string.
	if top.Kind == yamlv3.ScalarNode && strings.HasPrefix(top.Value, "//") {
		return nil, Errorf(s.lineOf(top), "this is text and no object; remove the // comment at the top")
	}
	check := treeCheck{section: s, left: left}
	if err := check.node(top, 0, nil); err != nil {
		return nil, err
	}
	line := s.lineOf(top) // read the line now, so that the tree can be freed during the conversion
	data, err := yaml.YAMLToJSON(s.text)
	if err != nil {
		return nil, s.yamlError(err)
	}
	return []Document{{Line: line, json: data, source: s}}, nil
}

// entries estimates how many keys and list entries the section has, by counting the punctuation that marks a key or an
// entry. The YAML library has no limit on entries, and builds the whole tree before the tree can be measured.
func (s section) entries() (count int) {
	for _, mark := range []string{",", "[", "{", "- ", "-\t", "-\n", ": ", ":\t", ":\n", "?", "\u0085", "\u2028", "\u2029"} {
		count += bytes.Count(s.text, []byte(mark))
	}
	return count
}

func (s section) lineOf(node *yamlv3.Node) int { return s.line + node.Line - 1 }

// The YAML library gives a line only in the text of an error. It counts lines from 0 in the errors that
// grammarError matches, and from 1 in all other errors (parser.fail in decode.go of go.yaml.in/yaml/v2 v2.4).
var (
	errorParts   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(unknown anchor '(.*)' referenced|.*)`)
	grammarError = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
)

// yamlError restates an error of the library with its line in the file.
func (s section) yamlError(err error) *Error {
	parts := errorParts.FindStringSubmatch(err.Error())
	number, _ := strconv.Atoi(parts[1])
	message := parts[2]
	alias := parts[3]
	if grammarError.MatchString(message) {
		number++
	} else if before, _, found := bytes.Cut(s.text, []byte("*"+alias)); found && alias != "" {
		number = countLines(before) + 1
	}
	number = min(max(number, 1), countLines(bytes.TrimRight(s.text, " \t\n"))+1)
	if strings.HasPrefix(message, "exceeded max depth") {
		return errTooDeep(s.line + number - 1)
	}
	return Errorf(s.line+number-1, "%s%s", printable(message), hint(string(s.text), number))
}

// hint returns advice to append to a syntax error on line number of text, or "". The advice names a common
// mistake of pasting or editing that the library's error does not name.
func hint(text string, number int) string {
	var previous, line string
	for rest := text; number > 0; number-- {
		previous = line
		line, rest, _ = strings.Cut(rest, "\n")
	}
	switch {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.HasPrefix(line, "```"):
		return "; remove the Markdown fence"
	case strings.HasPrefix(strings.TrimSpace(text), "//"):
		return "; remove the // comment at the top"
	case strings.Contains(previous+line, "\u00a0"):
		return "; replace the no-break space (U+00A0) on this line or the one above"
	}
	return ""
}

// treeCheck finds duplicate keys, keys that are maps or lists, nesting beyond maxDepth, and aliases that expand beyond
// maxAliasBytes.
type treeCheck struct {
	section
	left *budget
}

// nodeCost is how many bytes of the alias budget each expanded node costs, in addition to the length of its
// text.
const nodeCost = 16

// node checks a subtree. If the subtree was reached through aliases, alias is the outermost of them. Otherwise
// alias is nil.
func (c treeCheck) node(node *yamlv3.Node, depth int, alias *yamlv3.Node) error {
	if alias != nil {
		c.left.aliasBytes -= nodeCost + len(node.Value)
		if c.left.aliasBytes < 0 {
			return Errorf(c.lineOf(alias), "aliases expand to more than %d MiB", maxAliasBytes>>20)
		}
	}
	switch {
	case node.Kind == yamlv3.ScalarNode:
		return nil
	case node.Kind == yamlv3.AliasNode:
		return c.node(node.Alias, depth, cmp.Or(alias, node))
	case depth == maxDepth:
		return errTooDeep(c.lineOf(cmp.Or(alias, node)))
	}
	keys := keyLines{}
	for i, child := range node.Content {
		if node.Kind == yamlv3.MappingNode && i%2 == 0 {
			if child.Kind == yamlv3.MappingNode || child.Kind == yamlv3.SequenceNode {
				return Errorf(c.lineOf(child), "a key is a map or a list; is this a template that was not filled in?")
			}
			if err := keys.add(child.Value, c.lineOf(child)); err != nil {
				return err
			}
		}
		if err := c.node(child, depth+1, alias); err != nil {
			return err
		}
	}
	return nil
}
