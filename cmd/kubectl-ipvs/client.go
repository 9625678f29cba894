package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

const (
	// defaultRequestTimeout applies without --request-timeout. kubectl would wait for ever.
	defaultRequestTimeout = 30 * time.Second
	// pageSize is how many objects one request lists, which bounds the memory.
	pageSize = 250
)

// resource is a kind of API object. prefix is the path of its group and version.
type resource struct{ prefix, name string }

var (
	podResource       = resource{"/api/v1", "pods"}
	nodeResource      = resource{"/api/v1", "nodes"}
	serviceResource   = resource{"/api/v1", "services"}
	namespaceResource = resource{"/api/v1", "namespaces"}
	sliceResource     = resource{"/apis/discovery.k8s.io/v1", "endpointslices"}
)

// apiClient reads objects from the API server.
type apiClient struct {
	config *rest.Config
	rest   *rest.RESTClient
	// requestTimeout is the value of --request-timeout, or 0.
	requestTimeout time.Duration
}

func (p *plugin) newAPIClient() (*apiClient, error) {
	config, err := p.restConfig()
	if err != nil {
		return nil, err
	}
	requestTimeout := config.Timeout
	config.Timeout = cmp.Or(requestTimeout, defaultRequestTimeout)
	scheme := runtime.NewScheme() // only for the Status in an error
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return &apiClient{config: config, rest: client, requestTimeout: requestTimeout}, nil
}

// request starts a GET request. The empty namespace stands for all namespaces.
func (c *apiClient) request(r resource, namespace string) *rest.Request {
	return c.rest.Get().AbsPath(r.prefix).NamespaceIfScoped(namespace, namespace != "").Resource(r.name)
}

func decodeResponse[T any](ctx context.Context, request *rest.Request) (*T, error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, err
	}
	body, _ := result.Raw()
	var object T
	return &object, json.Unmarshal(body, &object)
}

func getObject[T any](ctx context.Context, c *apiClient, r resource, namespace, name string) (*T, error) {
	object, err := decodeResponse[T](ctx, c.request(r, namespace).Name(name))
	if err != nil {
		return nil, describeAPIError(err, "get", r, namespace)
	}
	return object, nil
}

// selection says which objects to list. The zero value selects all of them.
type selection struct{ namespace, labels, fields string }

// listObjects calls visit for each selected object.
func listObjects[T any](ctx context.Context, c *apiClient, r resource, s selection, visit func(*T)) error {
	type list struct {
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []*T            `json:"items"`
	}
	options := metav1.ListOptions{LabelSelector: s.labels, FieldSelector: s.fields, Limit: pageSize}
	for {
		request := c.request(r, s.namespace).SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
		if _, onlyMetadata := any(new(T)).(*metav1.PartialObjectMetadata); onlyMetadata {
			request.SetHeader("Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json")
		}
		page, err := decodeResponse[list](ctx, request)
		if err != nil {
			return describeAPIError(err, "list", r, s.namespace)
		}
		for _, item := range page.Items {
			visit(item)
		}
		if page.Metadata.Continue == "" {
			return nil
		}
		options.Continue = page.Metadata.Continue
	}
}

// listNames returns the names of the selected objects.
func listNames(ctx context.Context, c *apiClient, r resource, s selection) (names []string, err error) {
	err = listObjects(ctx, c, r, s, func(object *metav1.PartialObjectMetadata) { names = append(names, object.Name) })
	return names, err
}

// missingRightError says that the API server has forbidden a request.
type missingRightError struct{ verb, resource, namespace string }

func (e *missingRightError) Error() string {
	text := fmt.Sprintf("you lack the right to %s %s", e.verb, e.resource)
	if e.namespace != "" {
		text += " in the namespace " + e.namespace
	}
	return text
}

func describeAPIError(err error, verb string, r resource, namespace string) error {
	if apierrors.IsForbidden(err) {
		return &missingRightError{verb: verb, resource: r.name, namespace: namespace}
	}
	return fmt.Errorf("%s %s: %w", verb, r.name, err)
}

func lacksRight(err error) bool {
	_, found := errors.AsType[*missingRightError](err)
	return found
}

// timeoutOr returns the value of --request-timeout, or short if there is none.
func (c *apiClient) timeoutOr(short time.Duration) time.Duration {
	return cmp.Or(c.requestTimeout, short)
}
