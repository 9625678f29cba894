package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const nodeName = "demo"

var (
	serviceAddr = netip.MustParseAddrPort("10.96.0.10:80")
	podRange    = netip.MustParsePrefix("10.244.0.0/16")
)

// A stage is all that the acts share: the node, its pods and the proxy.
type stage struct {
	client    *pod
	pods      []*pod      // the Service's endpoints
	held      *connection // left open from one act to the next
	kernel    *kernel
	proxy     *proxy
	manifests string // the folder from which the proxy reads its Services

	// These are the Service's annotations.
	weights         string
	detectsOutliers bool
}

func newStage(proxyBinary, dir string) (*stage, error) {
	if err := prepareNode(); err != nil {
		return nil, err
	}
	s := &stage{manifests: filepath.Join(dir, "manifests")}
	if err := os.Mkdir(s.manifests, 0o700); err != nil {
		return nil, err
	}
	var err error
	if s.kernel, err = openKernel(); err != nil {
		return nil, err
	}
	if s.client, err = newPod("client", 0); err != nil {
		return nil, err
	}
	for i, name := range []string{"web-a", "web-b", "web-c"} {
		p, err := newPod(name, byte(i+1))
		if err != nil {
			return nil, err
		}
		if err := p.serve(); err != nil {
			return nil, err
		}
		s.pods = append(s.pods, p)
	}
	s.proxy, err = startProxy(proxyBinary, dir, s.manifests)
	return s, err
}

const serviceFile, sliceFile = "service.yaml", "endpoints.yaml"

const serviceManifest = `apiVersion: v1
kind: Service
metadata: {name: web, annotations: {ipvs-proxy/weights: %q, ipvs-proxy/outlier-detection: "%t"}}
spec:
  clusterIP: %s
  ports: [{port: %d}]
`

const sliceManifest = `apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports: [{port: %d}]
endpoints:
%s`

const endpointManifest = `  - addresses: [%s]
    nodeName: %s
    targetRef: {kind: Pod, name: %s}
    conditions: {ready: %t, serving: true, terminating: %t}
`

// publish writes the Service and the present state of its pods.
func (s *stage) publish() error {
	var endpoints strings.Builder
	for _, p := range s.pods {
		fmt.Fprintf(&endpoints, endpointManifest, p.addr, nodeName, p.name, !p.terminating, p.terminating)
	}
	if err := s.write(sliceFile, fmt.Sprintf(sliceManifest, podPort, endpoints.String())); err != nil {
		return err
	}
	return s.write(serviceFile, fmt.Sprintf(serviceManifest, s.weights, s.detectsOutliers, serviceAddr.Addr(), serviceAddr.Port()))
}

func (s *stage) unpublishService() error { return os.Remove(filepath.Join(s.manifests, serviceFile)) }

// write replaces a manifest atomically, by renaming a temporary file. The proxy ignores that file, whose name starts with a dot.
func (s *stage) write(name, content string) error {
	draft := filepath.Join(s.manifests, "."+name)
	if err := os.WriteFile(draft, []byte(content), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(s.manifests, name))
}

// patience allows for an emulated CPU on a busy machine.
const patience = 30 * time.Second

// eventually repeats a check until it passes, time runs out or the proxy ends.
func (s *stage) eventually(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		err := check()
		if err == nil || s.proxy.ended() != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", patience, err)
		}
	}
}
