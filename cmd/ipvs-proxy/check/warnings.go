package check

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap/zapcore"
)

// warningLog is a zapcore.Core that keeps each log entry as the text of a finding.
type warningLog struct {
	zapcore.LevelEnabler
	fields []zapcore.Field
	lines  *lineList
}

func (w warningLog) With(fields []zapcore.Field) zapcore.Core {
	w.fields = slices.Concat(w.fields, fields)
	return w
}

func (w warningLog) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !w.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, w)
}

func (w warningLog) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	values := zapcore.NewMapObjectEncoder()
	var details []string
	for _, field := range slices.Concat(w.fields, fields) {
		field.AddTo(values)
		details = append(details, fmt.Sprint(field.Key, " ", values.Fields[field.Key]))
	}
	w.lines.add(entry.Message + ": " + strings.Join(details, ", "))
	return nil
}

func (warningLog) Sync() error { return nil }

// lineList is a list of lines that is safe for concurrent use.
type lineList struct {
	mu    sync.Mutex
	lines []string
}

func (l *lineList) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

func (l *lineList) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}
