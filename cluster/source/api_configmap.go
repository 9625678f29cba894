package source

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrNoProxyConfig means that the cluster has no ConfigMap with kube-proxy's configuration, or that this
// account may not read the ConfigMap.
var ErrNoProxyConfig = errors.New("cannot read kube-proxy's configuration")

// proxyConfigMaps lists where installers keep kube-proxy's configuration file. The first entry is for kubeadm
// and the installers built on kubeadm. The second is for EKS.
var proxyConfigMaps = []struct{ name, key string }{{"kube-proxy", "config.conf"}, {"kube-proxy-config", "config"}}

// ProxyConfig returns the content of kube-proxy's configuration file. The result origin names the ConfigMap,
// for use in messages.
func (a *API) ProxyConfig(ctx context.Context) (origin string, content []byte, err error) {
	for _, place := range proxyConfigMaps {
		var configMap struct{ Data map[string]string }
		err := getJSON(ctx, a.core.Get().Namespace(metav1.NamespaceSystem).Resource("configmaps").Name(place.name), &configMap)
		switch {
		case apierrors.IsForbidden(err):
			return "", nil, fmt.Errorf("%w: %w", ErrNoProxyConfig, err)
		case err != nil && !apierrors.IsNotFound(err):
			return "", nil, a.explain(err)
		}
		if text, found := configMap.Data[place.key]; found {
			return "ConfigMap " + metav1.NamespaceSystem + "/" + place.name, []byte(text), nil
		}
	}
	return "", nil, fmt.Errorf("%w: no ConfigMap in %s holds it under the name that kubeadm or EKS uses", ErrNoProxyConfig, metav1.NamespaceSystem)
}
