package main

import (
	"fmt"
	"strings"
)

// causeLines is how much of a failed test's output is repeated.
const causeLines = 12

// failureCauses returns the name and first lines of each test that failed in the output of a verbose run.
// A test prints its cause before pages of logs and kernel state, so the end of the output does not show the cause.
func failureCauses(output string) string {
	var causes strings.Builder
	printed := map[string][]string{} // by test
	var current string
	for line := range strings.Lines(output) {
		switch fields := strings.Fields(line); {
		case strings.HasPrefix(line, "=== ") && len(fields) == 3:
			current = fields[2]
		case len(fields) == 4 && fields[0] == "---" && fields[1] == "FAIL:":
			fmt.Fprintf(&causes, "FAILED\t%s\n%s", fields[2], strings.Join(printed[fields[2]], ""))
			current = ""
		case len(fields) == 4 && fields[0] == "---":
			current = ""
		case len(printed[current]) < causeLines:
			printed[current] = append(printed[current], line)
		}
	}
	if current != "" { // a panic, or the suite's timeout
		fmt.Fprintf(&causes, "UNFINISHED\t%s\n%s", current, strings.Join(printed[current], ""))
	}
	return causes.String()
}
