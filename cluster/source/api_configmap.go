package source

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ErrNoProxyConfig marks a cluster that has no configuration file of kube-proxy's, or does not let this account read it.
var ErrNoProxyConfig = errors.New("cannot read kube-proxy's configuration")

// proxyConfigMaps lists where installers keep that file: kubeadm and those that build on it, and EKS.
var proxyConfigMaps = []struct{ name, key string }{{"kube-proxy", "config.conf"}, {"kube-proxy-config", "config"}}

// ProxyConfig returns kube-proxy's configuration file, and says in words where it is from.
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
	return "", nil, fmt.Errorf("%w: no ConfigMap of kubeadm's or EKS's in %s holds it", ErrNoProxyConfig, metav1.NamespaceSystem)
}
