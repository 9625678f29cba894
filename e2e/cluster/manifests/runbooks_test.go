package manifests

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
)

const runbooks = "docs/runbooks.md"

var (
	runbookHeading = regexp.MustCompile(`(?m)^## (.+)$`)
	// A runbook quotes the proxy's log as: the log says `TEXT`.
	quotedLogText = regexp.MustCompile("log\\s+says\\s+`([^`]+)`")
)

// captures returns the first group of each match.
func captures(pattern *regexp.Regexp, text string) []string {
	var all []string
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}

func TestEachAlertHasARunbookAndEachRunbookAnAlert(t *testing.T) {
	alerts := sets.New[string]()
	for _, group := range decode[ruleFile](t, read(t, deploy+"/alerts.yaml")).Groups {
		for _, rule := range group.Rules {
			alerts.Insert(rule.Alert)
			equal(t, "the runbook_url of "+rule.Alert, rule.Annotations["runbook_url"], runbooks+"#"+strings.ToLower(rule.Alert))
		}
	}
	headings := captures(runbookHeading, read(t, root+"/"+runbooks))
	slices.Sort(headings)
	equal(t, "the sections of "+runbooks, headings, sets.List(alerts))

	overview := read(t, root+"/docs/monitoring.md")
	for alert := range alerts {
		if !strings.Contains(overview, "| [`"+alert+"`](runbooks.md#"+strings.ToLower(alert)+") |") {
			t.Errorf("the table of alerts in docs/monitoring.md lacks %s", alert)
		}
	}
}

func TestRunbooksQuoteOnlyLogTextThatIsInTheSource(t *testing.T) {
	quotes := captures(quotedLogText, read(t, root+"/"+runbooks))
	if len(quotes) == 0 {
		t.Fatalf("%s has no text that matches %s", runbooks, quotedLogText)
	}
	for _, folder := range []string{"cluster", "cmd/ipvs-proxy", "host", "proxier"} {
		must(t, fs.WalkDir(os.DirFS(root), folder, func(path string, _ fs.DirEntry, err error) error {
			if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
				source := read(t, root+"/"+path)
				quotes = slices.DeleteFunc(quotes, func(quote string) bool { return strings.Contains(source, `"`+quote) })
			}
			return err
		}))
	}
	for _, quote := range quotes {
		t.Errorf("%s quotes the log as %q, but no message in the proxy starts with that text", runbooks, quote)
	}
}
