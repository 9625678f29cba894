package check

import (
	"fmt"
	"io"

	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
)

type report struct {
	out io.Writer
	// version is this program's version, for the user agent.
	version string
	// forFleet is set for "check answer", whose findings "check nodes" compares across nodes. The report then leaves out the
	// findings about Services that are the same on all nodes. It also appends each printed finding to the field findings.
	forFleet bool
	findings []clustercheck.Finding
	failed   bool
}

func (r *report) add(findings ...clustercheck.Finding) {
	if r.forFleet {
		r.findings = append(r.findings, findings...)
	}
	for _, found := range findings {
		_, _ = fmt.Fprintln(r.out, found)
	}
}

func (r *report) line(mark clustercheck.Mark, subject, text string) {
	r.add(clustercheck.Finding{Mark: mark, Subject: subject, Text: text})
}

func (r *report) ok(subject, text string) { r.line(clustercheck.MarkOK, subject, text) }

func (r *report) warn(subject, text string) { r.line(clustercheck.MarkWarn, subject, text) }

// must adds a FAIL finding if err is not nil, and otherwise an ok finding with the text met, unless met is empty.
// It reports whether err is nil.
func (r *report) must(subject string, err error, met string) bool {
	if err != nil {
		r.failed = true
		r.line(clustercheck.MarkFail, subject, err.Error())
	} else if met != "" {
		r.ok(subject, met)
	}
	return err == nil
}
