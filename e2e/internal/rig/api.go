package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/controlplane"
)

// proxyKubeconfig is the path at which kubeadm's configuration expects the proxy's kubeconfig.
const proxyKubeconfig = "/var/lib/kube-proxy/kubeconfig.conf"

// An Object is an API object, such as a Service, an EndpointSlice or a Node, with its kind filled in.
type Object interface {
	metav1.Object
	runtime.Object
}

// apiClient writes objects as the cluster's administrator.
type apiClient struct{ rest *rest.RESTClient }

func newAPIClient() (*apiClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(*labDir, controlplane.AdminKubeconfig))
	if err != nil {
		return nil, err
	}
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion) // to decode errors
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.QPS = -1
	config.Timeout = time.Minute
	config.WarningHandler = rest.NoWarnings{}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &apiClient{client}, installProxyKubeconfig()
}

func installProxyKubeconfig() error {
	config, err := clientcmd.LoadFromFile(filepath.Join(*labDir, controlplane.ProxyKubeconfig))
	if err != nil {
		return err
	}
	if err := clientcmdapi.FlattenConfig(config); err != nil {
		return err
	}
	text, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return replaceFile(proxyKubeconfig, text)
}

// apply creates or updates an object in the API server, and writes its status too.
func (c *apiClient) apply(ctx context.Context, object Object) error {
	spec := object
	hasStatus := false
	switch o := object.(type) {
	case *corev1.Service:
		hasStatus = o.Spec.Type == corev1.ServiceTypeLoadBalancer
	case *corev1.Pod:
		hasStatus = true
	case *corev1.Node:
		// Server-side apply refuses two addresses of one type, which dual stack needs.
		spec = &corev1.Node{TypeMeta: o.TypeMeta, ObjectMeta: o.ObjectMeta, Spec: o.Spec}
		hasStatus = true
	}
	if err := send(ctx, c.patch(object), spec); err != nil || !hasStatus {
		return err
	}
	return send(ctx, c.rest.Put().AbsPath(pathOf(object), "status").SetHeader("Content-Type", runtime.ContentTypeJSON), object)
}

func (c *apiClient) patch(object Object) *rest.Request {
	return c.rest.Patch(types.ApplyPatchType).AbsPath(pathOf(object)).Param("fieldManager", "rig").Param("force", "true")
}

func send(ctx context.Context, request *rest.Request, object Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if err := request.Body(body).Do(ctx).Error(); err != nil {
		return fmt.Errorf("write %s: %w", request.URL().Path, err)
	}
	return nil
}

func (c *apiClient) delete(ctx context.Context, object Object) error {
	if err := c.rest.Delete().AbsPath(pathOf(object)).Do(ctx).Error(); err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s: %w", pathOf(object), err)
	}
	return nil
}

func pathOf(object Object) string {
	kind := object.GetObjectKind().GroupVersionKind()
	root := "/apis"
	if kind.Group == "" {
		root = "/api"
	}
	root = path.Join(root, kind.Group, kind.Version)
	if namespace := object.GetNamespace(); namespace != "" {
		root = path.Join(root, "namespaces", namespace)
	}
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return path.Join(root, resource.Resource, object.GetName())
}
