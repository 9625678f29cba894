package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// proxyConfig sets maxPerCore to 0, so that the proxy does not resize the conntrack table, which the whole
// machine shares. The proxy's other sysctls affect only the network namespace.
const proxyConfig = `apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: ipvs
clusterCIDR: %s
oomScoreAdj: 0
conntrack: {maxPerCore: 0}
`

// A proxy is the running ipvs-proxy. It is killed if this process dies.
type proxy struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

func startProxy(binary, dir, manifests string) (*proxy, error) {
	configPath := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, proxyConfig, podRange), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "proxy.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(binary, "--config="+configPath, "--hostname-override="+nodeName, "--manifests="+manifests)
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the proxy: %w", err)
	}
	p := &proxy{cmd: cmd, logPath: log.Name(), done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(p.done)
	}()
	return p, nil
}

// ended returns an error once the proxy no longer runs.
func (p *proxy) ended() error {
	select {
	case <-p.done:
		return fmt.Errorf("the proxy has ended: %v", p.cmd.ProcessState)
	default:
		return nil
	}
}

func (p *proxy) stop() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
}

func (p *proxy) log() string {
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(string(text))
}
