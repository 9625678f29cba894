package config

import (
	"io"
	"strings"

	"github.com/spf13/pflag"
)

const (
	usageWidth = 100
	usageIntro = `ipvs-proxy programs Kubernetes Services into the Linux kernel's IPVS.
It accepts kube-proxy's flags and configuration file.

Usage:
  ipvs-proxy [flags]             Run the proxy
  ipvs-proxy check [flags]       Test whether this node can run the proxy, without changing anything
  ipvs-proxy check services      List the Services that will behave differently than under kube-proxy
  ipvs-proxy check nodes         Show every node's check result, after you apply deploy/check.yaml
  ipvs-proxy check answer FILE   Run the check and write the result to FILE (used by deploy/check.yaml)
  ipvs-proxy ipvsctl-dump        Show what the kernel does with each Service, and why
  ipvs-proxy hand-back [flags]   After going back to kube-proxy, remove ipvs-proxy's rules from the node
  ipvs-proxy pause               Do nothing until stopped (used by the check and hand-back pods)

"check services", "check nodes" and "ipvsctl-dump" have their own flags. Run them with --help.

Examples:
  # Run with the flags that kubeadm gives kube-proxy
  ipvs-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override=node-1

  # Before you replace kube-proxy, check the node with the same flags
  ipvs-proxy check --config=/var/lib/kube-proxy/config.conf --hostname-override=node-1

  # Run without a cluster, from a folder of Services and EndpointSlices
  ipvs-proxy --proxy-mode=ipvs --manifests=./services

  # Turn flags into a configuration file
  ipvs-proxy --proxy-mode=ipvs --ipvs-scheduler=mh --write-config-to=config.yaml
`
)

// Usage writes the help text to w.
func Usage(w io.Writer) {
	var b strings.Builder
	b.WriteString(usageIntro)
	for i, fs := range newCommandLine().groups {
		b.WriteString("\n" + flagGroups[i].title + ":\n")
		if flagGroups[i].precedence == noEffect {
			fs.VisitAll(func(f *pflag.Flag) { b.WriteString("      --" + f.Name + "\n") })
			continue
		}
		b.WriteString(fs.FlagUsagesWrapped(usageWidth))
	}
	_, _ = io.WriteString(w, b.String()) // if this write fails, an error message would fail too
}
