package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// exampleFiles returns the YAML files of docs/examples.md: the canary, the media server and near traffic.
func exampleFiles(t *testing.T) (files []string) {
	page, err := os.ReadFile("../../docs/examples.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		files = append(files, block[1])
	}
	if len(files) != 3 {
		t.Fatalf("the page has %d examples, want 3", len(files))
	}
	return files
}

func TestExplainFileBlamesNothingOnWhatDoesNotExistYet(t *testing.T) {
	noCluster := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(noCluster, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	examples := exampleFiles(t)
	canary := examples[0]
	media := examples[1]
	annotated := func(file, annotations string) string {
		return strings.Replace(file, "  annotations:\n", "  annotations:\n    "+annotations+"\n", 1)
	}
	withStablePod := newStandIn(t, 1)
	withStablePod.addPod("shop", "web-stable-1-a", "node000", "10.1.0.1", "web")

	for name, kubeconfig := range map[string]string{"no cluster": noCluster, "only the stable pod runs": withStablePod.kubeconfig} {
		t.Run(name, func(t *testing.T) {
			explainText := func(text string) printed { return runWith(t, kubeconfig, text, "explain -f -") }
			for _, file := range examples {
				explainText(file).has(0).lacks("Problem", "255.25", "6553")
			}
			explainText(canary).has(0, "web-canary-xxxxxxxxxx-00000 (predicted) gets 10%")
			explainText(strings.Replace(canary, "=10%", "=10", 1)).has(0, "has the weight 10, which is not a percentage")
			explainText(examples[2]).has(0, `match "same-zone" together get 80%`).lacks("gets 25%")
			explainText(strings.Replace(examples[2], "=80%", "=80", 1)).has(0, "has the weight 80, which is not a percentage")
			explainText(strings.Replace(examples[2], "spec:\n", "spec:\n  trafficDistribution: PreferClose\n", 1)).has(exitFindings, "same-zone has no effect")
			explainText(annotated(media, "ipvs-proxy/source-ranges: 198.51.100.0/24")).has(0, "LOAD-BALANCER-IP:5060", ":NODE-PORT", "198.51.100.0/24")
			explainText(annotated(media, `ipvs-proxy/ping: "true"`)).has(0)
			explainText(annotated(media, "ipvs-proxy/weights: zone:a=10%, node:big-*=200")).has(0, `Which endpoints the rule "zone:a" matches`)

			explainText(annotated(media, "ipvs-proxy/forwarding: direct")).lacks("nodeName", unknownNode)
			explainText(strings.Replace(canary, "replicas: 1", "replicas: 0", 1)).has(0, "web-canary-xxxxxxxxxx-00000 (predicted) gets none")
			explainText(strings.Replace(canary, "replicas: 1", "replicas: 5000", 1)).has(0, "pods after the first 200")
			ranges := strings.Replace(media, "spec:\n", "spec:\n  loadBalancerSourceRanges: [\"2001:db8::/32\"]\n  FAMILY\n", 1)
			explainText(strings.Replace(ranges, "FAMILY", "ipFamilies: [IPv6]", 1)).has(0)
			explainText(strings.Replace(ranges, "FAMILY", "ipFamilyPolicy: RequireDualStack", 1)).has(exitFindings, "(IPv4)").lacks("255.25")

			explainText(annotated(canary, "ipvs-proxy/source-ranges: 198.51.100.0/24")).has(exitFindings, "source-ranges has no effect")
			explainText(strings.Replace(canary, "targetPort: http", "targetPort: htpp", 1)).has(exitFindings, "no selected pod has a TCP port of that name")
		})
	}
	runWith(t, noCluster, strings.Replace(canary, "selector: {app: web}", "selector: {app: wbe}", 1), "explain -f -").has(0, "It matches no workload in the file")
	misspelt := strings.Replace(canary, "pod:web-canary-*", "pod:web-canry-*", 1)
	runWith(t, withStablePod.kubeconfig, misspelt, "explain -f -").has(exitFindings, `"pod:web-canry-*" matches no endpoint`)
	runWith(t, noCluster, misspelt, "explain -f -").has(0, `Warning: the rule "pod:web-canry-*" matches none`) // another file may have them
	onlyTheService, _, _ := strings.Cut(canary, "---")
	runWith(t, noCluster, onlyTheService, "explain -f -").has(0, `Which endpoints the rule "pod:web-canary-*" matches`)
}
