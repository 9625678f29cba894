package main

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"path"
	"runtime/debug"
)

const (
	proxyName  = "ipvs-proxy"
	pluginName = "kubectl-ipvs"
)

// A program is a binary of the proxy or the plug-in, for one platform.
type program struct {
	name, os, arch string
	binary         []byte
	info           *debug.BuildInfo
}

// readProgram reads the name and the platform from the binary's build information, so that no file gets a wrong label.
func readProgram(file string) (program, error) {
	binary, err := os.ReadFile(file)
	if err != nil {
		return program{}, err
	}
	info, err := buildinfo.Read(bytes.NewReader(binary))
	if err != nil {
		return program{}, fmt.Errorf("%s: %w", file, err)
	}
	p := program{name: path.Base(info.Path), binary: binary, info: info}
	if p.name != proxyName && p.name != pluginName {
		return program{}, fmt.Errorf("%s is built from %s; want %s or %s", file, info.Path, proxyName, pluginName)
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "GOOS":
			p.os = setting.Value
		case "GOARCH":
			p.arch = setting.Value
		}
	}
	return p, nil
}

func (p program) fileName() string {
	if p.os == "windows" {
		return p.name + ".exe"
	}
	return p.name
}

func (p program) archiveName(version string) string {
	return fmt.Sprintf("%s-%s-%s-%s.tar.gz", p.name, version, p.os, p.arch)
}
