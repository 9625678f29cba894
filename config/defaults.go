package config

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
)

const (
	apiVersion = v1alpha1.GroupName + "/v1alpha1"
	kind       = "KubeProxyConfiguration"

	formatText = "text"
	formatJSON = "json"

	defaultHealthzPort  = 10256
	defaultMetricsPort  = 10249
	defaultDrainTimeout = 30 * time.Second

	// addressOff is the bind address that turns a server off. In a file, an empty address selects the default
	// instead.
	addressOff = "0.0.0.0:0"
)

// applyDefaults gives each field below its default, if the field is omitted or zero. A pointer field that is
// explicitly zero keeps the zero. The defaults of the servers' addresses depend on bindAddress, so resolveAddresses
// sets them later.
func applyDefaults(doc *v1alpha1.KubeProxyConfiguration) {
	setDefault(&doc.BindAddress, "0.0.0.0")
	setDefault(&doc.ClientConnection.ContentType, "application/vnd.kubernetes.protobuf")
	setDefault(&doc.ClientConnection.QPS, 5)
	setDefault(&doc.ClientConnection.Burst, 10)
	setDefault(&doc.Conntrack.MaxPerCore, new(int32(32768)))
	setDefault(&doc.Conntrack.Min, new(int32(131072)))
	setDefault(&doc.Conntrack.TCPEstablishedTimeout, &metav1.Duration{Duration: 24 * time.Hour})
	setDefault(&doc.Conntrack.TCPCloseWaitTimeout, &metav1.Duration{Duration: time.Hour})
	setDefault(&doc.DetectLocalMode, v1alpha1.LocalMode(ClusterCIDR))
	setDefault(&doc.IPTables.LocalhostNodePorts, new(true))
	setDefault(&doc.IPTables.MasqueradeBit, new(int32(14)))
	setDefault(&doc.IPVS.Scheduler, "rr")
	setDefault(&doc.IPVS.SyncPeriod.Duration, 30*time.Second)
	setDefault(&doc.Logging.Format, formatText)
	setDefault(&doc.NFTables.MasqueradeBit, new(int32(14)))
	setDefault(&doc.OOMScoreAdj, new(int32(-999)))
}

func setDefault[T comparable](field *T, value T) {
	*field = cmp.Or(*field, value)
}

// schedulers lists the values of ipvs.scheduler.
var schedulers = []string{"dh", "fo", "lblc", "lblcr", "lc", "mh", "nq", "ovf", "rr", "sed", "sh", "twos", "wlc", "wrr"}
