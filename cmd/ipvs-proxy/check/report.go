package check

import (
	"fmt"
	"io"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// A mark says how grave a finding is.
type mark string

const (
	markOK   mark = "ok"
	markWarn mark = "warn"
	markFail mark = "FAIL"
)

// marks lists the marks from the least grave to the gravest.
var marks = []mark{markOK, markWarn, markFail}

func (m mark) gravity() int { return slices.Index(marks, m) }

// A finding is one line of a report.
type finding struct {
	Mark    mark   `json:"mark"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

func (f finding) String() string {
	return logging.Line(fmt.Sprintf("%-4s  %-16s %s", f.Mark, f.Subject, f.Text))
}

type report struct {
	out io.Writer
	// version is this program's version, for the user agent.
	version string
	// forFleet is set for "check answer", whose findings "check nodes" compares across nodes. The report then leaves out the
	// findings about Services that are the same on all nodes. It also appends each printed finding to the field findings.
	forFleet bool
	findings []finding
	failed   bool
}

func (r *report) line(mark mark, subject, text string) {
	found := finding{mark, subject, text}
	if r.forFleet {
		r.findings = append(r.findings, found)
	}
	_, _ = fmt.Fprintln(r.out, found)
}

func (r *report) ok(subject, text string) { r.line(markOK, subject, text) }

func (r *report) warn(subject, text string) { r.line(markWarn, subject, text) }

// must adds a FAIL finding if err is not nil, and otherwise an ok finding with the text met, unless met is empty.
// It reports whether err is nil.
func (r *report) must(subject string, err error, met string) bool {
	if err != nil {
		r.failed = true
		r.line(markFail, subject, err.Error())
	} else if met != "" {
		r.ok(subject, met)
	}
	return err == nil
}
