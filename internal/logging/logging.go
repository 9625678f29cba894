// Package logging builds the process's logger.
package logging

import (
	"io"
	"math"
	"strconv"

	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
)

// debugVerbosity is the lowest -v that shows debug messages.
const debugVerbosity = 2

// New returns a logger that writes one line to w for each entry, as text or as JSON. New also redirects the
// process-wide logs of client-go (klog) and net/http to w. Call New once, before those libraries are in use.
func New(w io.Writer, verbosity int, json bool) *zap.Logger {
	encoder := newEncoder(json)
	out := zapcore.Lock(zapcore.AddSync(escaper{w}))
	newLogger := func(level zapcore.Level) *zap.Logger {
		return zap.New(zapcore.NewCore(encoder, out, level), zap.ErrorOutput(out))
	}

	// zapr logs V(n) at level -n, which must fit zap's int8.
	verbosity = min(max(verbosity, 0), math.MaxInt8)
	klogger := zapr.NewLogger(newLogger(zapcore.Level(-verbosity)).Named("client-go"))
	klog.SetLoggerWithOptions(klogger, klog.ContextualLogger(true))
	// klog.V checks a global verbosity of its own. Calling Set on any klog.Level changes that global value.
	_ = new(klog.Level).Set(strconv.Itoa(verbosity)) // fails only if the text is not a number

	level := zapcore.InfoLevel
	if verbosity >= debugVerbosity {
		level = zapcore.DebugLevel
	}
	logger := newLogger(level)
	zap.RedirectStdLog(logger)
	return logger
}

func newEncoder(json bool) zapcore.Encoder {
	config := zapcore.EncoderConfig{
		TimeKey:          "ts",
		LevelKey:         "level",
		NameKey:          "logger",
		MessageKey:       "msg",
		EncodeTime:       zapcore.ISO8601TimeEncoder,
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeLevel:      foldDebug(zapcore.CapitalLevelEncoder),
		ConsoleSeparator: " ",
	}
	if !json {
		return zapcore.NewConsoleEncoder(config)
	}
	// "ts" is in milliseconds since the epoch, as in kube-proxy's JSON logs, so that log pipelines keep
	// working.
	config.EncodeTime = zapcore.EpochMillisTimeEncoder
	config.EncodeLevel = foldDebug(zapcore.LowercaseLevelEncoder)
	return zapcore.NewJSONEncoder(config)
}

// foldDebug prints every level below debug as "debug". klog uses such levels, and zap would print them as
// "Level(-4)".
func foldDebug(encode zapcore.LevelEncoder) zapcore.LevelEncoder {
	return func(level zapcore.Level, enc zapcore.PrimitiveArrayEncoder) {
		encode(max(level, zapcore.DebugLevel), enc)
	}
}
