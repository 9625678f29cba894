package config

import (
	"io"
	"strings"

	"github.com/spf13/pflag"
)

const (
	usageWidth = 100
	usageIntro = `ipvs-proxy programs Kubernetes Services into the Linux kernel's IPVS.
It takes kube-proxy's flags and configuration file.

Usage:
  ipvs-proxy [flags]             Run the proxy
  ipvs-proxy check [flags]       Tell whether this node is ready for it; change nothing
  ipvs-proxy check services      List the Services that will behave differently than under kube-proxy
  ipvs-proxy check nodes         Gather every node's answer to deploy/check.yaml; see its --help
  ipvs-proxy check answer FILE   Check, and leave the answer in FILE, as the pods of deploy/check.yaml do
  ipvs-proxy ipvsctl-dump        Show what the kernel does with Services, and why; see its --help
  ipvs-proxy hand-back [flags]   After a roll-back to kube-proxy, remove what only ipvs-proxy made
  ipvs-proxy pause               Only wait to be stopped, as the check and hand-back pods do once they are done

Examples:
  # As kubeadm runs kube-proxy
  ipvs-proxy --config=/var/lib/kube-proxy/config.conf --hostname-override=node-1

  # Before the switch, with the same flags
  ipvs-proxy check --config=/var/lib/kube-proxy/config.conf --hostname-override=node-1

  # Without a cluster, from a folder of Services and EndpointSlices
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
