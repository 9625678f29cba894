package main

import (
	"strings"
	"testing"
)

func TestFailureCausesRepeatsTheStartOfEachFailedTest(t *testing.T) {
	const state = "        kernel state\n"
	output := `=== RUN   TestGood
    a_test.go:1: a remark
--- PASS: TestGood (0.10s)
=== RUN   TestLong
    a_test.go:2: the cause
` + strings.Repeat(state, 500) + `--- FAIL: TestLong (14.93s)
=== RUN   TestTable
=== RUN   TestTable/good
    a_test.go:3: another remark
=== RUN   TestTable/bad
    a_test.go:4: got 1, want 2
=== NAME  TestTable
    a_test.go:5: clean up: busy
--- FAIL: TestTable (1.00s)
    --- PASS: TestTable/good (0.50s)
    --- FAIL: TestTable/bad (0.50s)
FAIL
`
	want := "FAILED\tTestLong\n    a_test.go:2: the cause\n" + strings.Repeat(state, causeLines-1) +
		"FAILED\tTestTable\n    a_test.go:5: clean up: busy\n" +
		"FAILED\tTestTable/bad\n    a_test.go:4: got 1, want 2\n"
	if got := failureCauses(output); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestFailureCausesNamesOnlyATestThatNeverEnded(t *testing.T) {
	const passed = "=== RUN   TestGood\n--- PASS: TestGood (0.10s)\n"
	for output, want := range map[string]string{
		passed + "PASS\n":                "",
		passed + "=== RUN   TestHangs\n": "UNFINISHED\tTestHangs\n",
	} {
		if got := failureCauses(output); got != want {
			t.Errorf("%q: got %q, want %q", output, got, want)
		}
	}
}
