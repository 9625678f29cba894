package controlplane

import (
	"context"
	"log"
	"os/exec"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/netns"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/process"
)

// StartControllers adds the controller manager and the scheduler, which a real
// kubelet needs. Call it after WaitReady. Each logs to a file of its name.
func (c *ControlPlane) StartControllers(ctx context.Context) error {
	log.Print("starting kube-controller-manager and kube-scheduler")
	if err := c.startController(ctx, "kube-controller-manager",
		"--root-ca-file="+c.path(certFile), "--service-account-private-key-file="+c.path(keyFile)); err != nil {
		return err
	}
	return c.startController(ctx, "kube-scheduler")
}

func (c *ControlPlane) startController(ctx context.Context, name string, args ...string) error {
	program, err := fetch.Kubernetes(ctx, name)
	if err != nil {
		return err
	}
	args = append(args, "--kubeconfig="+c.path(AdminKubeconfig), "--leader-elect=false", "--secure-port=0")
	controller, err := process.Start(c.namespace, exec.Command(program, args...), c.path(name+".log"))
	if err == nil {
		c.controllers = append(c.controllers, controller)
	}
	return err
}

// Namespace returns the network namespace from which the API server and the
// guest can be reached.
func (c *ControlPlane) Namespace() *netns.Namespace { return c.namespace }
