package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/signal"
	"strings"
	"syscall"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ipvs-proxy/ipvs-proxy/cluster/source"
	"github.com/ipvs-proxy/ipvs-proxy/cmd/internal/clustercheck"
)

var (
	daemonSetResource    = resource{"/apis/apps/v1", "daemonsets"}
	accessReviewResource = resource{"/apis/authorization.k8s.io/v1", "selfsubjectaccessreviews"}
)

// cannotCheckNodes is the reason why the check of the nodes was not started. Nothing has been created.
type cannotCheckNodes string

func (reason cannotCheckNodes) Error() string { return string(reason) }

var errCheckInterrupted = errors.New("the check was interrupted")

// checkNodes creates the check's DaemonSet, gathers its answers and deletes it. It returns a table, an error or both.
func (c *checker) checkNodes(ctx context.Context, answers *source.API) (table *clustercheck.NodeTable, err error) {
	if c.skipNodes {
		return nil, cannotCheckNodes("--skip-nodes is given")
	}
	api, err := c.newAPIClient()
	if err != nil {
		return nil, err
	}
	namespace := cmp.Or(c.proxyNamespace, metav1.NamespaceSystem)
	if err := mayCheckNodes(ctx, api, namespace); err != nil {
		return nil, err
	}
	daemonSet, err := newCheckDaemonSet(ctx, api, namespace, c.image)
	if err != nil {
		return nil, err
	}

	// A closed terminal or pipe must not end the program before it has deleted the DaemonSet.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGHUP)
	defer stop()
	signal.Ignore(syscall.SIGPIPE)
	defer signal.Reset(syscall.SIGPIPE)
	// Ctrl-C cancels neither the creation nor the deletion. The client's timeout bounds both.
	uncancelled := context.WithoutCancel(ctx)

	printLine(c.stderr, "Checking the nodes with the temporary DaemonSet %s/%s and the image %s", namespace, daemonSet.Name, daemonSet.Spec.Template.Spec.Containers[0].Image)
	created, err := postObject(uncancelled, api, daemonSetResource, namespace, daemonSet)
	if wasRefused(err) {
		return nil, cannotCheckNodes("the API server has refused the DaemonSet: " + err.Error())
	}
	if err != nil {
		// Perhaps only the reply was lost. The name is random, so a DaemonSet of that name is ours.
		return nil, errors.Join(describeAPIError(err, "create", daemonSetResource, namespace), deleteDaemonSet(uncancelled, api, namespace, daemonSet.Name, nil))
	}
	defer func() {
		err = errors.Join(err, deleteDaemonSet(uncancelled, api, namespace, daemonSet.Name, &created.UID))
	}()

	all, err := clustercheck.AwaitAnswers(ctx, c.stderr, c.wait, func() ([]source.Answer, error) { return answers.Answers(ctx, namespace, daemonSet.Name) })
	if err == nil {
		table = new(clustercheck.FoldAnswers(all))
	}
	if ctx.Err() != nil {
		err = errCheckInterrupted
	}
	return table, err
}

// mayCheckNodes asks the API server for every right that checkNodes needs, so that it never creates what it may not delete.
func mayCheckNodes(ctx context.Context, api *apiClient, namespace string) error {
	var lacking []string
	needed := []authorizationv1.ResourceAttributes{{Verb: "list", Resource: nodeResource.name}, {Verb: "list", Resource: podResource.name, Namespace: namespace}}
	for _, verb := range []string{"list", "get", "create", "delete"} {
		needed = append(needed, authorizationv1.ResourceAttributes{Verb: verb, Group: appsv1.GroupName, Resource: daemonSetResource.name, Namespace: namespace})
	}
	for _, right := range needed {
		question := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &right}}
		review, err := postObject(ctx, api, accessReviewResource, "", question)
		if wasRefused(err) {
			return cannotCheckNodes("the API server did not say which rights you have: " + err.Error())
		} else if err != nil {
			return describeAPIError(err, "create", accessReviewResource, "")
		}
		if !review.Status.Allowed {
			lacking = append(lacking, right.Verb+" "+right.Resource)
		}
	}
	if len(lacking) > 0 {
		return cannotCheckNodes(fmt.Sprintf("the check runs in the namespace %s, and you lack the right to %s", namespace, strings.Join(lacking, ", ")))
	}
	return nil
}

// wasRefused reports whether err is a reply with a status of 4xx. The API server has then stored nothing.
func wasRefused(err error) bool {
	reply, found := errors.AsType[*apierrors.StatusError](err)
	return found && reply.Status().Code >= http.StatusBadRequest && reply.Status().Code < http.StatusInternalServerError
}

// postObject creates an object. It never repeats the request: if the first had succeeded, the second would be refused,
// and the caller would conclude that nothing was created.
func postObject[T any](ctx context.Context, api *apiClient, r resource, namespace string, object *T) (*T, error) {
	return sendObject[T](ctx, api.rest.Post().MaxRetries(0), r, namespace, object)
}

func sendObject[Reply, Body any](ctx context.Context, request *rest.Request, r resource, namespace string, object *Body) (*Reply, error) {
	body, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	request.AbsPath(r.prefix).NamespaceIfScoped(namespace, namespace != "").Resource(r.name)
	return decodeResponse[Reply](ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
}

// deleteDaemonSet deletes a DaemonSet and its pods. If uid is not nil, a DaemonSet with another UID is left alone.
func deleteDaemonSet(ctx context.Context, api *apiClient, namespace, name string, uid *types.UID) error {
	options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: uid}, PropagationPolicy: new(metav1.DeletePropagationBackground)}
	_, err := sendObject[struct{}](ctx, api.rest.Delete().Name(name), daemonSetResource, namespace, options)
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return fmt.Errorf("the check's DaemonSet could not be deleted (%w); run: kubectl -n %s delete daemonset %s", err, namespace, name)
}
