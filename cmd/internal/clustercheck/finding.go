// Package clustercheck holds the checks of a whole cluster, which "ipvs-proxy check" and "kubectl ipvs check" share: how
// the Services will behave differently than under kube-proxy, and what each node has answered. It builds on every system.
package clustercheck

import (
	"fmt"
	"slices"

	"github.com/ipvs-proxy/ipvs-proxy/internal/logging"
)

// A Mark says how grave a finding is.
type Mark string

// The marks. Only MarkFail means that the proxy would not work.
const (
	MarkOK   Mark = "ok"
	MarkWarn Mark = "warn"
	MarkFail Mark = "FAIL"
)

// marks lists the marks from the least grave to the gravest.
var marks = []Mark{MarkOK, MarkWarn, MarkFail}

func (m Mark) gravity() int { return slices.Index(marks, m) }

// A Finding is one line of a report.
type Finding struct {
	Mark    Mark   `json:"mark"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// String returns the line, with unprintable characters escaped.
func (f Finding) String() string {
	return logging.Line(fmt.Sprintf("%-4s  %-16s %s", f.Mark, f.Subject, f.Text))
}
