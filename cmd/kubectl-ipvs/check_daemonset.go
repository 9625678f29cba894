package main

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/yaml"

	"github.com/ipvs-proxy/ipvs-proxy/deploy"
)

// newCheckDaemonSet returns the DaemonSet of deploy/check.yaml, ready to be created. It has a random name, so that it
// shares no pod with a check that someone else runs. If ipvs-proxy already runs in the namespace, the check gets that
// proxy's settings, and also its image unless image is given.
func newCheckDaemonSet(ctx context.Context, api *apiClient, namespace, image string) (*appsv1.DaemonSet, error) {
	var daemonSet appsv1.DaemonSet
	if err := yaml.UnmarshalStrict(deploy.Check, &daemonSet); err != nil {
		return nil, fmt.Errorf("read the built-in check.yaml: %w", err)
	}
	daemonSet.Namespace = namespace
	daemonSet.Name += "-" + rand.String(10)
	daemonSet.Spec.Selector.MatchLabels = map[string]string{"app.kubernetes.io/name": daemonSet.Name}
	daemonSet.Spec.Template.Labels = daemonSet.Spec.Selector.MatchLabels

	check := &daemonSet.Spec.Template.Spec
	proxy, err := findProxyTemplate(ctx, api, namespace)
	if err != nil {
		return nil, err
	}
	if proxy != nil {
		proxy.copySettings(check)
		image = cmp.Or(image, proxy.container.Image)
	}
	if image == "" {
		return nil, cannotCheckNodes(fmt.Sprintf("no DaemonSet in the namespace %s runs ipvs-proxy: give its image with --image, or its namespace with --proxy-namespace", namespace))
	}
	check.InitContainers[0].Image = image
	check.Containers[0].Image = image
	return &daemonSet, nil
}

// proxyTemplate is the pod template of a DaemonSet that runs ipvs-proxy.
type proxyTemplate struct {
	pod       *corev1.PodSpec
	container *corev1.Container
}

// findProxyTemplate returns nil if no DaemonSet in the namespace runs ipvs-proxy. It searches no other namespace,
// because the image that it finds will run privileged on every node.
func findProxyTemplate(ctx context.Context, api *apiClient, namespace string) (found *proxyTemplate, err error) {
	for _, kind := range proxyKinds {
		err := listObjects(ctx, api, daemonSetResource, selection{namespace: namespace, labels: kind.label}, func(daemonSet *appsv1.DaemonSet) {
			pod := &daemonSet.Spec.Template.Spec
			i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == kind.container && runsIPVSProxy(&c) })
			if found == nil && i >= 0 {
				found = &proxyTemplate{pod: pod, container: &pod.Containers[i]}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// runsIPVSProxy tells our image from kube-proxy's: by its name, or by the readiness probe of deploy/kubeadm-patch.yaml.
func runsIPVSProxy(container *corev1.Container) bool {
	probe := container.ReadinessProbe
	return strings.Contains(path.Base(container.Image), "ipvs-proxy") || probe != nil && probe.HTTPGet != nil && probe.HTTPGet.Path == "/readyz"
}

// copySettings gives the check's pod the account, flags, environment and volumes of the proxy, in place of kubeadm's.
func (t *proxyTemplate) copySettings(pod *corev1.PodSpec) {
	pod.ServiceAccountName = t.pod.ServiceAccountName
	pod.ImagePullSecrets = t.pod.ImagePullSecrets
	pod.Volumes = t.pod.Volumes

	check := &pod.InitContainers[0]
	check.Env = t.container.Env
	check.EnvFrom = t.container.EnvFrom
	check.VolumeMounts = t.container.VolumeMounts
	firstFlag := slices.IndexFunc(check.Args, func(arg string) bool { return strings.HasPrefix(arg, "-") })
	check.Args = slices.Concat(check.Args[:firstFlag], t.flags())
}

// flags returns the words that follow the proxy's program, which a wrapper such as /go-runner may precede.
func (t *proxyTemplate) flags() []string {
	words := slices.Concat(t.container.Command, t.container.Args)
	if len(t.container.Command) == 0 {
		return words
	}
	program := slices.IndexFunc(words, func(word string) bool {
		return !strings.HasPrefix(word, "-") && slices.Contains([]string{"kube-proxy", "ipvs-proxy"}, path.Base(word))
	})
	return words[max(program, 0)+1:]
}
