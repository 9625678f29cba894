package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/fleet"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/job"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

const (
	programPath = "/run/proxy"
	configPath  = "/run/proxy.yaml"
	logPath     = "/run/proxy.log"
	cgroupPath  = "/run/cgroup/proxy"

	// noAudit keeps periodic syncs out of a figure.
	noAudit = time.Hour
)

const configFormat = `apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: %s
clusterCIDR: %s
clientConnection: {kubeconfig: %q}
conntrack: {min: 524288}
enableProfiling: %t
ipvs: {syncPeriod: %s}
nftables: {syncPeriod: %[5]s}
`

var (
	cpuUsage   = regexp.MustCompile(`usage_usec (\d+)`)
	peakRSS    = regexp.MustCompile(`VmHWM:\s*(\d+)`)
	currentRSS = regexp.MustCompile(`VmRSS:\s*(\d+)`)
	inStep     = regexp.MustCompile(`In step with the cluster.*?writes\D+(\d+)`)
)

// A proxy is the contender's process, in a cgroup that counts its helpers' CPU too.
type proxy struct {
	job     job.Job
	cgroup  *os.File
	cmd     *exec.Cmd
	done    chan struct{}
	period  time.Duration
	peakKiB int // the highest peak memory of all the proxy's processes so far
}

// installProxy puts the program and its helpers in memory, so that no start waits for the host's files.
func installProxy(j job.Job) (*proxy, error) {
	program, err := os.ReadFile(j.Program)
	if err != nil {
		return nil, err
	}
	warmUp := programPath + " --version"
	if j.Contender.IsKubeProxy() {
		warmUp += "; iptables --version; ipset --version; nft --version"
	}
	root := filepath.Dir(cgroupPath)
	if err := errors.Join(
		os.WriteFile(programPath, program, 0o755), shell(warmUp),
		os.Mkdir(root, 0o755), unix.Mount("cgroup2", root, "cgroup2", 0, ""), os.Mkdir(cgroupPath, 0o755),
	); err != nil {
		return nil, err
	}
	cgroup, err := os.Open(cgroupPath)
	return &proxy{job: j, cgroup: cgroup}, err
}

// launch kills the proxy's process, starts a new process, and returns the time of that start.
func (p *proxy) launch(syncPeriod time.Duration) (time.Time, error) {
	p.kill()
	mode := "ipvs"
	if p.job.Contender.IsNFTablesMode() {
		mode = "nftables"
	}
	config := fmt.Sprintf(configFormat, mode, fleet.PodCIDR, filepath.Join(p.job.Share, controlplane.ProxyKubeconfig), p.job.Profile, syncPeriod)
	output, err := os.Create(logPath)
	if err := errors.Join(err, os.WriteFile(configPath, []byte(config), 0o644)); err != nil {
		return time.Time{}, err
	}
	defer output.Close()
	cmd := exec.Command(programPath, "--config="+configPath, "--hostname-override="+fleet.NodeName)
	done := make(chan struct{})
	cmd.Stdout = output
	cmd.Stderr = output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, UseCgroupFD: true, CgroupFD: int(p.cgroup.Fd())}
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return began, err
	}
	p.cmd = cmd
	p.done = done
	p.period = syncPeriod
	go func() {
		_ = cmd.Wait() // poll reports a process that ends early
		close(done)
	}()
	return began, nil
}

// relaunch restarts ipvs-proxy, waits until it is in step, and returns its kernel writes.
func (p *proxy) relaunch(syncPeriod time.Duration) (writes int, err error) {
	if _, err := p.launch(syncPeriod); err != nil {
		return 0, err
	}
	err = p.until(func() (err error) { writes, err = readNumber(logPath, inStep); return err })
	return writes, err
}

func (p *proxy) kill() {
	if p.cmd != nil && p.notePeak() == nil { // notePeak fails if the process has already ended
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.done
	}
	p.cmd = nil
}

func (p *proxy) notePeak() error {
	peak, err := p.status(peakRSS)
	p.peakKiB = max(p.peakKiB, peak)
	return err
}

// status reads a number from the process's status in /proc.
func (p *proxy) status(field *regexp.Regexp) (int, error) {
	if p.cmd == nil {
		return 0, errors.New("the proxy is not running")
	}
	return readNumber(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid), field)
}

func (p *proxy) cpu() (time.Duration, error) {
	used, err := readNumber(cgroupPath+"/cpu.stat", cpuUsage)
	return time.Duration(used) * time.Microsecond, err
}

// cpuOf returns the CPU that the proxy uses from the start of f until it is quiet again.
func (p *proxy) cpuOf(f func() error) (time.Duration, error) {
	return p.cpuDuring(func() error {
		if err := f(); err != nil {
			return err
		}
		return p.settle()
	})
}

// cpuDuring returns the CPU that the proxy uses while f runs.
func (p *proxy) cpuDuring(f func() error) (time.Duration, error) {
	before, err := p.cpu()
	if err != nil {
		return 0, err
	}
	if err := f(); err != nil {
		return 0, err
	}
	after, err := p.cpu()
	return after - before, err
}

// cpuPercent waits for the length of window, and returns the percentage of one CPU that the proxy has used meanwhile.
func (p *proxy) cpuPercent(window time.Duration) (float64, error) {
	used, err := p.cpuDuring(func() error {
		time.Sleep(window)
		return p.notePeak() // fails if the proxy has ended, which would look like no use
	})
	return 100 * used.Seconds() / window.Seconds(), err
}

// quietWindow is how long the proxy must use almost no CPU to count as quiet.
// For kube-proxy it is a second, so that minSyncPeriod cannot delay the next change.
func (p *proxy) quietWindow() time.Duration {
	if p.job.Contender.IsKubeProxy() {
		return time.Second
	}
	return 100 * time.Millisecond
}

// settle waits until the proxy uses under a twentieth of a CPU.
func (p *proxy) settle() error {
	window := p.quietWindow()
	return p.poll(func(time.Duration) time.Duration { return 0 }, func() error {
		before, errBefore := p.cpu()
		time.Sleep(window)
		after, errAfter := p.cpu()
		if after-before > window/20 {
			return errors.New("the proxy is still busy")
		}
		return errors.Join(errBefore, errAfter)
	})
}

// until waits until condition returns nil. Between tries it pauses for 1 ms or 2% of the time so far, whichever is longer.
func (p *proxy) until(condition func() error) error {
	return p.poll(func(waited time.Duration) time.Duration { return max(time.Millisecond, waited/50) }, condition)
}

func (p *proxy) poll(pause func(waited time.Duration) time.Duration, condition func() error) error {
	patience := time.Minute + time.Duration(p.job.Services)*5*time.Millisecond
	if p.job.Contender.IsKubeProxy() {
		patience *= 8
	}
	for began := time.Now(); ; time.Sleep(pause(time.Since(began))) {
		select {
		case <-p.done:
			output, _ := os.ReadFile(logPath)
			return fmt.Errorf("the proxy ended: %s", process.Tail(string(output), 5))
		default:
		}
		if err := condition(); err == nil {
			return nil
		} else if time.Since(began) > patience {
			return fmt.Errorf("after %v: %w", patience, err)
		}
	}
}

func readNumber(path string, pattern *regexp.Regexp) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	match := pattern.FindSubmatch(text)
	if match == nil {
		return 0, fmt.Errorf("nothing in %s matches %s", path, pattern)
	}
	return strconv.Atoi(string(match[1]))
}
