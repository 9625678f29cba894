package config

import (
	"fmt"
	"net/netip"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
	"sigs.k8s.io/yaml"
)

// Marshal returns the effective KubeProxyConfiguration as YAML. Loading that YAML gives the same settings, except for
// the settings that exist only as flags, such as --master and --drain-timeout.
func (c *Config) Marshal() ([]byte, error) {
	out, err := yaml.Marshal(c.document())
	if err != nil {
		return nil, fmt.Errorf("encode the configuration: %w", err)
	}
	return out, nil
}

func (c *Config) document() *v1alpha1.KubeProxyConfiguration {
	doc := &v1alpha1.KubeProxyConfiguration{
		TypeMeta:            metav1.TypeMeta{APIVersion: apiVersion, Kind: kind},
		FeatureGates:        c.gates(),
		Mode:                v1alpha1.ProxyMode(c.Mode),
		BindAddress:         c.BindAddress.String(),
		HealthzBindAddress:  listenString(c.HealthzAddress),
		MetricsBindAddress:  listenString(c.MetricsAddress),
		BindAddressHardFail: c.BindHardFail,
		EnableProfiling:     c.Profiling,
		OOMScoreAdj:         new(int32(c.OOMScoreAdj)),
		DetectLocalMode:     v1alpha1.LocalMode(c.DetectLocal.Mode),
		ClusterCIDR:         strings.Join(prefixStrings(c.DetectLocal.ClusterCIDRs), ","),
		NodePortAddresses:   c.nodePortAddresses(),
		Logging:             logsapi.LoggingConfiguration{Format: formatText, Verbosity: logsapi.VerbosityLevel(c.Logging.Verbosity)},
		IPVS: v1alpha1.KubeProxyIPVSConfiguration{
			SyncPeriod:    metav1.Duration{Duration: c.SyncPeriod},
			MinSyncPeriod: metav1.Duration{Duration: c.MinSyncPeriod},
			Scheduler:     c.Scheduler,
			ExcludeCIDRs:  prefixStrings(c.ExcludeCIDRs),
			StrictARP:     c.StrictARP,
			TCPTimeout:    metav1.Duration{Duration: c.TCPTimeout},
			TCPFinTimeout: metav1.Duration{Duration: c.TCPFinTimeout},
			UDPTimeout:    metav1.Duration{Duration: c.UDPTimeout},
		},
		Conntrack: v1alpha1.KubeProxyConntrackConfiguration{
			MaxPerCore:            new(int32(c.Conntrack.MaxPerCore)),
			Min:                   new(int32(c.Conntrack.Min)),
			TCPEstablishedTimeout: &metav1.Duration{Duration: c.Conntrack.TCPEstablished},
			TCPCloseWaitTimeout:   &metav1.Duration{Duration: c.Conntrack.TCPCloseWait},
			TCPBeLiberal:          c.Conntrack.TCPBeLiberal,
			UDPTimeout:            metav1.Duration{Duration: c.Conntrack.UDP},
			UDPStreamTimeout:      metav1.Duration{Duration: c.Conntrack.UDPStream},
		},
	}

	client := &doc.ClientConnection
	client.Kubeconfig = c.Client.Kubeconfig
	client.ContentType = c.Client.ContentType
	client.AcceptContentTypes = c.Client.AcceptContentTypes
	client.QPS = c.Client.QPS
	client.Burst = int32(c.Client.Burst)

	// Omit a node name that equals the host name, so that the file also works on other nodes.
	if host, err := nodeName(""); err != nil || host != c.NodeName {
		doc.HostnameOverride = c.NodeName
	}
	if c.Mode == ModeNFTables {
		doc.NFTables.MasqueradeAll = c.MasqueradeAll
		doc.NFTables.MasqueradeBit = new(int32(c.MasqueradeBit))
	} else {
		doc.IPTables.MasqueradeAll = c.MasqueradeAll
		doc.IPTables.MasqueradeBit = new(int32(c.MasqueradeBit))
	}
	if c.Mode == ModeIPTables {
		doc.IPTables.LocalhostNodePorts = new(c.LocalhostNodePorts)
	}
	if c.Logging.JSON {
		doc.Logging.Format = formatJSON
	}
	switch c.DetectLocal.Mode {
	case BridgeInterface:
		doc.DetectLocal.BridgeInterface = c.DetectLocal.Interface
	case InterfaceNamePrefix:
		doc.DetectLocal.InterfaceNamePrefix = c.DetectLocal.Interface
	case ClusterCIDR, NodeCIDR:
	}
	return doc
}

func listenString(address netip.AddrPort) string {
	if !address.IsValid() {
		return addressOff
	}
	return address.String()
}

func prefixStrings(prefixes []netip.Prefix) []string {
	var texts []string
	for _, prefix := range prefixes {
		texts = append(texts, prefix.String())
	}
	return texts
}
