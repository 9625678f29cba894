package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// CheckDaemonSet is the name of the DaemonSet in deploy/check.yaml. Its pods carry the same name as a label.
const CheckDaemonSet = "ipvs-proxy-check"

const (
	pageSize       = 500
	requestTimeout = time.Minute
	// requestRetries is the most times that a request is repeated. The API server may reject requests while the check
	// pods of all nodes list the cluster at the same time.
	requestRetries = 5
)

// Answer is the result of the pod that deploy/check.yaml runs on one node.
type Answer struct {
	Node string
	// Message is the termination message of a check that exited with status 0. Time is when the check finished.
	Message string
	Time    time.Time
	// Silence says why there is no Message, in words that are the same for all nodes with that cause. Detail
	// adds the message of this node's kubelet or of the scheduler.
	Silence, Detail string
	// Expected is set if the pod may still produce a Message.
	Expected bool
}

// Answers returns an Answer for each Linux Node, sorted by node name. A Node without an OS label counts as Linux. The
// arguments name the check's DaemonSet. Only one page of API objects is in memory at a time.
func (a *API) Answers(ctx context.Context, namespace, daemonSetName string) ([]Answer, error) {
	var daemonSet metav1.PartialObjectMetadata
	switch err := getJSON(ctx, a.core.Get().AbsPath("/apis/apps/v1").Namespace(namespace).Resource("daemonsets").Name(daemonSetName), &daemonSet); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no DaemonSet %s/%s: apply deploy/check.yaml first", namespace, daemonSetName)
	case err != nil:
		return nil, a.explainAnswers(err)
	}

	answers := map[string]Answer{}
	unready := sets.Set[string]{}
	err := listPages(ctx, a.core, "", "nodes", "", func(node *answerNode) {
		if name := node.Metadata.Name; cmp.Or(node.Metadata.Labels[corev1.LabelOSStable], "linux") == "linux" {
			answers[name] = Answer{Silence: "the DaemonSet has no pod on the node", Expected: true}
			if !node.ready() {
				unready.Insert(name)
			}
		}
	})
	if err != nil {
		return nil, a.explainAnswers(err)
	}
	err = listPages(ctx, a.core, namespace, "pods", "app.kubernetes.io/name="+daemonSetName, func(pod *answerPod) {
		// Skip the pods that are being deleted, and the pods that remain from an earlier DaemonSet or from an earlier pod template.
		current := pod.Metadata.DeletionTimestamp == nil && !pod.Metadata.CreationTimestamp.Before(&daemonSet.CreationTimestamp) &&
			pod.Metadata.Labels[labelTemplateGeneration] == daemonSet.Annotations[annotationTemplateGeneration]
		if last, known := answers[pod.node()]; known && current && last.Silence != "" {
			answers[pod.node()] = pod.answer()
		}
	})
	if err != nil {
		return nil, a.explainAnswers(err)
	}

	all := make([]Answer, 0, len(answers))
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		answer := answers[name]
		if answer.Expected && unready.Has(name) {
			answer = Answer{Silence: "the Node is not Ready"}
		}
		answer.Node = name
		all = append(all, answer)
	}
	return all, nil
}

// The API server numbers the versions of a DaemonSet's pod template in this annotation
// (DeprecatedTemplateGeneration in k8s.io/api/apps/v1). The DaemonSet controller copies the number into this
// label of each pod.
const (
	annotationTemplateGeneration = "deprecated.daemonset.template.generation"
	labelTemplateGeneration      = "pod-template-generation"
)

func (a *API) explainAnswers(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; you need permission to list Nodes, and to get DaemonSets and list Pods in that namespace", err)
	}
	return a.explain(err)
}

// listPages lists a resource page by page, and calls visit for each object. T declares only the fields that
// the caller reads, which keeps the many types of a Pod out of the binary.
func listPages[T any](ctx context.Context, client *rest.RESTClient, namespace, resource, labels string, visit func(*T)) error {
	for options := (metav1.ListOptions{LabelSelector: labels, Limit: pageSize}); ; {
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		if err := getJSON(ctx, get(client, resource, options).NamespaceIfScoped(namespace, namespace != ""), &page); err != nil {
			return err
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		options.Continue = page.Metadata.Continue
		if options.Continue == "" {
			return nil
		}
	}
}

func getJSON[T any](ctx context.Context, request *rest.Request, into *T) error {
	result := request.SetHeader("Accept", runtime.ContentTypeJSON).Timeout(requestTimeout).MaxRetries(requestRetries).Do(ctx)
	body, err := result.Raw()
	if err != nil {
		return result.Error() // unlike err, this error includes the server's message
	}
	return json.Unmarshal(body, into)
}
