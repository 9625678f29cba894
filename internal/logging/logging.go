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

// New returns a logger that writes one line to w for each entry, as text or as
// JSON. It also sends the process-wide logs of client-go (klog) and net/http
// there, so call it once, before either is in use.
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
	// klog.V consults a global level of its own, which Set on any Level changes.
	_ = new(klog.Level).Set(strconv.Itoa(verbosity)) // fails only on what is not a number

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
	// Milliseconds since the epoch, as log pipelines know "ts" from kube-proxy.
	config.EncodeTime = zapcore.EpochMillisTimeEncoder
	config.EncodeLevel = foldDebug(zapcore.LowercaseLevelEncoder)
	return zapcore.NewJSONEncoder(config)
}

// foldDebug calls klog's deeper levels "debug", where zap would print "Level(-4)".
func foldDebug(encode zapcore.LevelEncoder) zapcore.LevelEncoder {
	return func(level zapcore.Level, enc zapcore.PrimitiveArrayEncoder) {
		encode(max(level, zapcore.DebugLevel), enc)
	}
}
