package source

import (
	"context"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ipvs-proxy/ipvs-proxy/cluster"
)

const eventSource = "ipvs-proxy"

// SendEvent creates an Event with a single request. It is no error if an Event of that name exists. SendEvent
// needs only the right to create Events.
func (a *API) SendEvent(ctx context.Context, event cluster.Event) error {
	now := metav1.Now()
	body := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: event.Service.Namespace, Name: event.Name},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: corev1.SchemeGroupVersion.String(),
			Kind:       kindService,
			Namespace:  event.Service.Namespace,
			Name:       event.Service.Name,
			UID:        types.UID(event.UID),
		},
		Type:           corev1.EventTypeWarning,
		Reason:         event.Reason,
		Message:        event.Message,
		Source:         corev1.EventSource{Component: eventSource, Host: a.cfg.NodeName},
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	if event.Service == (cluster.Name{}) {
		// Use the Node's name as its UID, as the kubelet does. "kubectl describe node" searches for Events
		// with that UID (NodeDescriber in kubectl).
		body.Namespace = metav1.NamespaceDefault
		body.InvolvedObject.Kind = kindNode
		body.InvolvedObject.Name = a.cfg.NodeName
		body.InvolvedObject.UID = types.UID(a.cfg.NodeName)
	}
	err := a.core.Post().Namespace(body.Namespace).Resource("events").MaxRetries(0).Body(body).Do(ctx).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("create an Event for %s %s: %w", body.InvolvedObject.Kind, path.Join(event.Service.Namespace, body.InvolvedObject.Name), err)
	}
	return nil
}
