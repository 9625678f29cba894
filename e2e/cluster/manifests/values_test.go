package manifests

import (
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kube-proxy/config/v1alpha1"
)

// values is the source of values.schema.json. Its tags are keywords of JSON Schema, and forms_test.go adds more.
type values struct {
	APIServer struct {
		Host string `json:"host"`
		Port int    `json:"port" required:"true" minimum:"1" maximum:"65535"`
	} `json:"apiServer" required:"true"`
	Image struct {
		Repository string `json:"repository" required:"true"`
		Tag        string `json:"tag" required:"true"`
		Digest     string `json:"digest" pattern:"^(sha256:[0-9a-f]{64})?$"`
		PullPolicy string `json:"pullPolicy" enum:",Always,IfNotPresent,Never"`
	} `json:"image" required:"true"`
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets"`

	Config               kubeProxyConfiguration `json:"config" required:"true"`
	OutlierDetection     bool                   `json:"outlierDetection"`
	DirectForwarding     string                 `json:"directForwarding" enum:",ipip,gue,off"`
	ExtraArgs            []string               `json:"extraArgs"`
	MetricsOnNodeAddress bool                   `json:"metricsOnNodeAddress"`

	NodeSelector      labels                      `json:"nodeSelector"`
	Affinity          affinity                    `json:"affinity"`
	Tolerations       []corev1.Toleration         `json:"tolerations"`
	PriorityClassName string                      `json:"priorityClassName"`
	PodLabels         labels                      `json:"podLabels"`
	PodAnnotations    annotations                 `json:"podAnnotations"`
	Resources         corev1.ResourceRequirements `json:"resources"`
	ReadinessProbe    probeTiming                 `json:"readinessProbe"`
	LivenessProbe     struct {
		Enabled bool `json:"enabled"`
		probeTiming
	} `json:"livenessProbe" required:"true"`
	UpdateStrategy struct {
		Type          string                         `json:"type" enum:"RollingUpdate,OnDelete"`
		RollingUpdate *appsv1.RollingUpdateDaemonSet `json:"rollingUpdate"`
	} `json:"updateStrategy" required:"true"`
	MinReadySeconds int `json:"minReadySeconds" minimum:"0"`

	PodMonitor struct {
		optionalObject
		Interval string `json:"interval" pattern:"^([0-9]+(h|m|s|ms))*$"`
	} `json:"podMonitor" required:"true"`
	PrometheusRule struct {
		optionalObject
		DocsURL string `json:"docsURL" pattern:"^(https?://[-A-Za-z0-9._~%:/@+=,]+)?$"`
	} `json:"prometheusRule" required:"true"`
	Dashboard struct {
		optionalObject
		Namespace   string      `json:"namespace"`
		Annotations annotations `json:"annotations"`
	} `json:"dashboard" required:"true"`

	// A parent chart names this in its condition.
	Enabled bool `json:"enabled"`
	// Helm adds this to the values of a subchart.
	Global json.RawMessage `json:"global"`
}

type (
	labels       map[string]valueOfLabel
	valueOfLabel string
	annotations  map[string]string
)

// kubeProxyConfiguration narrows three fields of the upstream type to what the proxy takes.
type kubeProxyConfiguration struct {
	v1alpha1.KubeProxyConfiguration
	APIVersion string `json:"apiVersion" required:"true" enum:"kubeproxy.config.k8s.io/v1alpha1"`
	Kind       string `json:"kind" required:"true" enum:"KubeProxyConfiguration"`
	Mode       string `json:"mode" enum:"ipvs,iptables,nftables,"`
}

// affinity leaves out that to other pods, since a node needs its proxy whatever else runs there.
type affinity struct {
	NodeAffinity *corev1.NodeAffinity `json:"nodeAffinity"`
}

type probeTiming struct {
	InitialDelaySeconds int `json:"initialDelaySeconds" minimum:"0"`
	PeriodSeconds       int `json:"periodSeconds" minimum:"1"`
	TimeoutSeconds      int `json:"timeoutSeconds" minimum:"1"`
	FailureThreshold    int `json:"failureThreshold" minimum:"1"`
}

type optionalObject struct {
	Enabled bool   `json:"enabled"`
	Labels  labels `json:"labels"`
}
