package manifests

import (
	"slices"
	"strings"
	"testing"
)

// These tests cover the parts of the chart that a release depends on.

func TestImageDigest(t *testing.T) {
	first := "sha256:" + strings.Repeat("a", 64)
	second := "sha256:" + strings.Repeat("b", 64)
	c := copyChart(t)
	for image, want := range map[string]string{
		"{tag: v1, digest: " + first + "}":                "v1@" + first,
		"{tag: v1@" + first + "}":                         "v1@" + first,
		"{tag: v1@" + first + ", digest: " + second + "}": "v1@" + second,
		"{tag: v1, digest: null}":                         "v1",
	} {
		pod := c.render(t, "image: "+image).daemonSet(t).Spec.Template.Spec
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			equal(t, image, container.Image, "localhost/ipvs-proxy:"+want)
		}
	}
}

func TestRunbookLinksGetTheDocsURL(t *testing.T) {
	c := copyChart(t)
	for _, address := range []string{"https://example.com/v1", "https://example.com/v1/"} {
		want := decode[ruleFile](t, read(t, deploy+"/alerts.yaml"))
		for _, group := range want.Groups {
			for _, rule := range group.Rules {
				rule.Annotations["runbook_url"] = "https://example.com/v1/" + rule.Annotations["runbook_url"]
			}
		}
		r := c.render(t, "prometheusRule: {enabled: true, docsURL: '"+address+"'}")
		equal(t, "rules", decode[operatorObject[ruleFile]](t, r["prometheusrule.yaml"][0]).Spec, want)
	}
}

// A cluster that is out of support may run the chart already, so Helm refuses only those without discovery.k8s.io/v1.
func TestKubeVersionAdmitsEveryClusterWithOurAPIs(t *testing.T) {
	c := copyChart(t)
	for version, accepted := range map[string]bool{
		"v1.34.0": true, "v1.34.0-eks-1": true, "v1.35.2-gke.100": true, "v1.34.3+k3s1": true, "v1.37.0": true,
		"v1.21.0-eks-1": true, "v1.20.15": false, "v1.20.15-eks-1": false,
	} {
		_, err := c.run(t, "", "template", "--kube-version="+version)
		if (err == nil) != accepted || err != nil && !strings.Contains(err.Error(), "kubeVersion") {
			t.Errorf("Kubernetes %s: got %v, want accepted to be %t", version, err, accepted)
		}
	}
}
