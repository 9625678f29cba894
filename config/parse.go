package config

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
)

// ErrUsage marks an error in the form of the command line, such as an unknown
// flag, as opposed to a setting that is out of range.
var ErrUsage = errors.New("bad usage")

// Parse builds the configuration from args and from the file that --config names. The args exclude the
// program's name. As in kube-proxy, the file replaces most flags; flagGroups says which flags still apply.
//
// Parse returns a complete and valid Config, or nil and an error. The error is [pflag.ErrHelp] for --help, and wraps
// [ErrUsage] for a malformed command line. For invalid settings, the error is one line that lists the first 50 faults
// by field. Input that is accepted but ignored is described in [Config.Warnings].
//
// Parse reads only that file and the host name, and writes and logs nothing. For --version it reads no file
// and sets only [Config.Version].
func Parse(args []string) (*Config, error) { return parseWith(args, (*Config).ReadFile) }

// ParseContent is like [Parse], but uses content as the configuration file. The argument name is the file's name in
// error messages.
func ParseContent(name string, content []byte, args ...string) (*Config, error) {
	read := func(*Config) ([]byte, error) { return content, nil }
	return parseWith(append([]string{"--config=" + name}, args...), read)
}

func parseWith(args []string, readFile func(*Config) ([]byte, error)) (*Config, error) {
	c := newCommandLine()
	switch err := c.all.Parse(args); {
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrUsage, err)
	case c.help:
		return nil, pflag.ErrHelp
	case c.all.NArg() > 0:
		return nil, fmt.Errorf("%w: unexpected argument %q", ErrUsage, c.all.Arg(0))
	case c.cfg.Version:
		return &Config{Version: true}, nil
	}

	var r report
	in, err := c.merge(readFile, &r)
	if err != nil {
		return nil, err
	}
	cfg := c.flagOnly()
	resolve(&cfg, in, &r)
	resolveScrapeAddress(&cfg, c.scrapeAddress, &r)
	if len(r.faults) > 0 {
		source := ""
		if cfg.File != "" {
			source = " in " + cfg.File
		}
		return nil, fmt.Errorf("invalid configuration%s: %s", source, strings.Join(abridged(r.faults), "; "))
	}
	cfg.Args = args
	cfg.Warnings = abridged(r.warnings)
	return &cfg, nil
}

// settings is the input once precedence is settled, not yet validated.
type settings struct {
	*v1alpha1.KubeProxyConfiguration
	// The ports to use when a bind address has no port.
	healthzPort, metricsPort uint16
	// inputAcceptOutsideGiven is set if the command line has --input-accept-outside, which then overrides the mode's default.
	inputAcceptOutsideGiven bool
}

// merge settles the precedence between the flags and the file.
func (c *commandLine) merge(readFile func(*Config) ([]byte, error), r *report) (settings, error) {
	var in settings
	if c.cfg.File == "" {
		in = settings{KubeProxyConfiguration: &c.doc, healthzPort: c.healthzPort, metricsPort: c.metricsPort}
		// As in kube-proxy, --masquerade-all applies in every mode, but --iptables-masquerade-bit does not
		// apply in the mode nftables.
		in.NFTables.MasqueradeAll = in.IPTables.MasqueradeAll
		if Mode(in.Mode) == ModeNFTables && c.all.Changed("iptables-masquerade-bit") {
			r.warn("--iptables-masquerade-bit is ignored, because the mode is nftables: set nftables.masqueradeBit in a file")
		}
		if c.all.Changed("healthz-bind-address") {
			setDefault(&in.HealthzBindAddress, addressOff)
		}
		if c.all.Changed("metrics-bind-address") {
			setDefault(&in.MetricsBindAddress, addressOff)
		}
	} else {
		var doc *v1alpha1.KubeProxyConfiguration
		var err error
		if c.cfg.FileContent, err = readFile(&c.cfg); err == nil {
			doc, err = decodeFile(c.cfg.File, c.cfg.FileContent, r)
		}
		if err != nil {
			return settings{}, fmt.Errorf("read --config: %w", err)
		}
		in = settings{KubeProxyConfiguration: doc, healthzPort: defaultHealthzPort, metricsPort: defaultMetricsPort}
		for _, name := range c.given(fileWins) {
			r.warn("%s is ignored, because --config is given: set it in the file", name)
		}
	}
	for _, name := range c.given(noEffect) {
		r.warn("%s has no effect in ipvs-proxy", name)
	}

	in.inputAcceptOutsideGiven = c.all.Changed("input-accept-outside")
	if c.hostname != "" {
		in.HostnameOverride = c.hostname
	}
	if c.all.Changed("v") {
		in.Logging.Verbosity = logsapi.VerbosityLevel(c.verbosity)
	}
	if c.all.Changed("logging-format") {
		in.Logging.Format = c.logFormat
	}
	applyDefaults(in.KubeProxyConfiguration)
	return in, nil
}

// nodeName returns the Node's name as the kubelet derives it.
func nodeName(override string) (string, error) {
	name := override
	if name == "" {
		var err error
		if name, err = os.Hostname(); err != nil {
			return "", fmt.Errorf("read the host name: %w", err)
		}
	}
	name = strings.ToLower(strings.TrimSpace(name))
	switch {
	case name == "":
		return "", errors.New("the node's name is blank")
	case strings.HasPrefix(name, "$("):
		return "", fmt.Errorf("%q was not expanded, so the container lacks that environment variable", override)
	}
	return name, nil
}

// report collects the faults and warnings in the input, so that one run of the program can name them all.
type report struct {
	faults, warnings []string
}

func (r *report) fault(field, format string, args ...any) {
	r.faults = append(r.faults, field+": "+fmt.Sprintf(format, args...))
}

func (r *report) warn(format string, args ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, args...))
}

// abridged shortens lines to the first 50 and a count of the rest. A file that is no configuration at all
// would otherwise flood the log.
func abridged(lines []string) []string {
	const most = 50
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more", len(lines)-most))
}
