package source

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/ipvs"
)

// These tests compare docs/annotations.md with the annotations that the code reads.

func annotationsPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/annotations.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// annotationSections returns the text under each heading in the page's part "The annotations".
func annotationSections(t *testing.T) map[string]string {
	_, part, _ := strings.Cut(annotationsPage(t), "\n## The annotations\n")
	part, _, _ = strings.Cut(part, "\n## ")
	sections := map[string]string{}
	for _, section := range strings.Split(part, "\n### ")[1:] {
		name, text, _ := strings.Cut(section, "\n")
		sections[name] = text
	}
	return sections
}

func TestThePageNamesExactlyTheKeysThatAreRead(t *testing.T) {
	want := []string{routerScheduler, routerFlags}
	for _, annotation := range annotations {
		want = append(want, annotation.Key)
	}
	slices.Sort(want)
	named := regexp.MustCompile(`(ipvs-proxy|kube-router\.io)/[\w.-]*\w`).FindAllString(annotationsPage(t), -1)
	slices.Sort(named)
	check(t, want, slices.Compact(named))
}

func TestThePageDescribesEachAnnotation(t *testing.T) {
	page := annotationsPage(t)
	sections := annotationSections(t)
	if len(sections) != len(annotations) {
		t.Errorf("the page has %d sections for %d annotations", len(sections), len(annotations))
	}
	for _, annotation := range annotations {
		name := annotation.name()
		if link := "[`" + annotation.Key + "`](#" + name + ")"; !strings.Contains(page, link) {
			t.Errorf("the first table lacks %s", link)
		}
		for _, part := range []string{"\n" + annotation.Key + ": ", "**Values:**", "**Default:**", "**Bad value:**", "**Details:** ["} {
			if !strings.Contains(sections[name], part) {
				t.Errorf("the section %s lacks %q", name, part)
			}
		}
	}
	for _, scheduler := range ipvs.Schedulers {
		if !strings.Contains(sections["scheduler"], "`"+scheduler+"`") {
			t.Errorf("the section scheduler lacks the value %s", scheduler)
		}
	}
}

func TestThePagesExamplesHaveNoProblem(t *testing.T) {
	page := annotationsPage(t)
	var examples []given
	for _, block := range regexp.MustCompile("(?ms)^```yaml\n(.*?)^```$").FindAllStringSubmatch(page, -1) {
		// yaml.Unmarshal would turn an unquoted true into a string. Kubernetes refuses that value, and so does json.Unmarshal.
		text, err := yaml.YAMLToJSONStrict([]byte(block[1]))
		if err != nil {
			t.Fatalf("%s: %v", block[1], err)
		}
		var example given
		if err := json.Unmarshal(text, &example); err != nil {
			t.Fatalf("%s: %v", block[1], err)
		}
		examples = append(examples, example)
	}
	for _, command := range regexp.MustCompile(`kubectl annotate service \S+ (\S+?)='(.*)'`).FindAllStringSubmatch(page, -1) {
		examples = append(examples, given{command[1]: command[2]})
	}
	if len(examples) < len(annotations) {
		t.Errorf("found %d examples for %d annotations", len(examples), len(annotations))
	}
	for _, example := range examples {
		if found := problemsOf(example, nil); len(found) > 0 {
			t.Errorf("the example %v has the problems %q", example, found)
		}
	}
}
