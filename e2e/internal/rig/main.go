// Package rig gives the scenarios their hosts and helpers, inside the guest. It builds this
// dual-stack world out of network namespaces, once for all scenarios:
//
//	   API server       Outside          Node1              Node2
//	   192.0.2.1      192.0.2.100      192.0.2.11         192.0.2.12
//	───────┴───────────────┴──────────────┬┴─────────────────┬┴───── 2001:db8::/64
//	                               10.244.1.0/24      10.244.2.0/24
//	                              PodA PodB Client   FarA FarB FarClient
//
// Pods are routed, without an overlay. Outside sends Service addresses to Node1
// and can reach every pod directly, so a reply that should have been
// masqueraded bypasses the proxy and is lost. It is also the nodes' default
// gateway and forwards nothing, so a packet that matches no Service is dropped.
// A scenario may add Node3, at 192.0.2.13, with ThirdPod.
//
// Every host answers on BackendPort and OtherBackendPort, over TCP, UDP and
// SCTP, with its own address and the client's.
package rig

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// The lab sets these flags.
var (
	labDir        = flag.String("lab-dir", "", "the folder shared with the host, which holds the kubeconfigs")
	proxyPath     = flag.String("proxy", "", "the proxy to judge")
	kubeProxyPath = flag.String("kube-proxy", "", "upstream kube-proxy, to take over from and to compare with")
)

// workDir holds the proxies' configurations and logs.
const workDir = "/run/rig"

var world *World

// Main builds the world and runs the scenarios. Call it from TestMain.
func Main(m *testing.M) {
	flag.Parse()
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "rig:", err)
		os.Exit(1)
	}
	m.Run()
}

func setUp() error {
	// The world takes over eth0, which must never happen to a real machine.
	if name, _ := os.Hostname(); name != "guest" || *labDir == "" {
		return fmt.Errorf("the scenarios run only in the lab's guest: use %q", "make test-e2e")
	}
	if err := os.MkdirAll(workDir, 0o755); err != nil {
		return err
	}
	// Copy the proxy into the guest's memory. The copy starts faster than the host's file, and any user can run it.
	program, err := os.ReadFile(*proxyPath)
	if err != nil {
		return err
	}
	*proxyPath = filepath.Join(workDir, filepath.Base(*proxyPath))
	if err := os.WriteFile(*proxyPath, program, 0o755); err != nil {
		return err
	}
	if err := linkLegacyTools(); err != nil {
		return err
	}
	world, err = newWorld()
	return err
}
