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

// checkDaemonSet is the name of the DaemonSet in deploy/check.yaml, and its pods' label.
const checkDaemonSet = "ipvs-proxy-check"

const (
	pageSize       = 500
	requestTimeout = time.Minute
	// requestRetries serves an API server that sheds load while every node's pod lists the cluster.
	requestRetries = 5
)

// Answer is what one node's pod of deploy/check.yaml has left.
type Answer struct {
	Node string
	// Message is the termination message of a check that ran to its end, at Time.
	Message string
	Time    time.Time
	// Silence is why there is none, in words that nodes can share. Detail has those of this node's kubelet or scheduler.
	Silence, Detail string
	// Expected is set if an answer may yet come.
	Expected bool
}

// Answers has an entry for each Node that could run the proxy, in the order of their names.
// It holds one page of objects at a time.
func (a *API) Answers(ctx context.Context, namespace string) ([]Answer, error) {
	var daemonSet metav1.PartialObjectMetadata
	switch err := getJSON(ctx, a.core.Get().AbsPath("/apis/apps/v1").Namespace(namespace).Resource("daemonsets").Name(checkDaemonSet), &daemonSet); {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("there is no DaemonSet %s/%s: apply deploy/check.yaml first", namespace, checkDaemonSet)
	case err != nil:
		return nil, a.explainAnswers(err)
	}

	answers := map[string]Answer{}
	unready := sets.Set[string]{}
	err := listPages(ctx, a.core, "", "nodes", "", func(node *answerNode) {
		if name := node.Metadata.Name; cmp.Or(node.Metadata.Labels[corev1.LabelOSStable], "linux") == "linux" {
			answers[name] = Answer{Silence: "the DaemonSet has no pod there", Expected: true}
			if !node.ready() {
				unready.Insert(name)
			}
		}
	})
	if err != nil {
		return nil, a.explainAnswers(err)
	}
	err = listPages(ctx, a.core, namespace, "pods", "app.kubernetes.io/name="+checkDaemonSet, func(pod *answerPod) {
		// The pods of an earlier run outlive their DaemonSet, and those of an earlier template their replacement.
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

// The API server counts a DaemonSet's templates, and its controller copies the count to each pod.
const (
	annotationTemplateGeneration = "deprecated.daemonset.template.generation"
	labelTemplateGeneration      = "pod-template-generation"
)

func (a *API) explainAnswers(err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%w; it takes the rights to list Nodes, and to get DaemonSets and list Pods in that namespace", err)
	}
	return a.explain(err)
}

// listPages visits each object of a list. T names only the fields that are
// read, which keeps the Pod's many types out of the binary.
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
		return result.Error() // it has the server's own words
	}
	return json.Unmarshal(body, into)
}
