package main

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// deployed reads a DaemonSet from a file of deploy/.
func deployed(t *testing.T, file string) (daemonSet appsv1.DaemonSet) {
	text, err := os.ReadFile("../../deploy/" + file)
	if err == nil {
		err = yaml.Unmarshal(text, &daemonSet)
	}
	if err != nil {
		t.Fatal(err)
	}
	return daemonSet
}

func TestCheckSaysWhatItFoundAndLeavesNothingBehind(t *testing.T) {
	const nearMiss = `/web: annotation "ipvs-proxy.io/weights" is ignored: the key is spelt ipvs-proxy/weights`
	image := []string{"--image=example"}
	developer := func(_, _, namespace string) bool { return namespace != "shop" }
	for name, c := range map[string]struct {
		server      *checkServer
		args        []string
		status      int
		creates     bool
		says, omits []string
	}{
		"administrator": {&checkServer{}, image, 0, true, []string{"shop" + nearMiss, "bank" + nearMiss, "2 of 2 will", "roll-back        0 of 2 use annotations", "IPVS mode", "ok          1  node1"}, []string{"Not checked", "\x1b"}},
		"one namespace": {&checkServer{}, []string{"-n", "bank", "--skip-nodes"}, 0, false, []string{"bank" + nearMiss, "1 of 1 in the namespace bank"}, []string{"shop/"}},
		"a node fails":  {&checkServer{mark: "FAIL"}, image, 1, true, []string{"0 ready, 1 failed"}, nil},
		"no image":      {&checkServer{}, nil, 0, false, []string{"bank" + nearMiss, "Not checked: the nodes: no DaemonSet", "--image"}, nil},
		"developer": {
			&checkServer{forbids: developer}, nil, 0, false,
			[]string{"shop" + nearMiss, "Not checked: the Services outside the namespace shop", "Not checked: the nodes", "create daemonsets"}, []string{"bank", "the endpoints"},
		},
		"another's namespace": {&checkServer{forbids: developer}, []string{"-n", "bank"}, 2, false, []string{"list services in the namespace bank; name your namespace"}, nil},
		"only Services": {
			&checkServer{forbids: func(_, resource, _ string) bool { return resource != "services" }}, nil, 0, false,
			[]string{"shop" + nearMiss, "bank" + nearMiss, "Not checked: the endpoints"}, nil,
		},
		"may not delete":     {&checkServer{forbids: func(verb, _, _ string) bool { return verb == "delete" }}, image, 1, false, []string{"lack the right to delete daemonsets"}, nil},
		"admission refuses":  {&checkServer{fails: map[string]int{"create": http.StatusForbidden}}, image, 1, false, []string{"has refused the DaemonSet"}, nil},
		"the reply was lost": {&checkServer{fails: map[string]int{"create": http.StatusGatewayTimeout}}, image, 2, true, []string{"error: create daemonsets"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			others := []appsv1.DaemonSet{deployed(t, "check.yaml")}
			c.server.daemonSets = slices.Clone(others)
			status, stdout, stderr := c.server.check(t.Context(), t, c.args...)
			text := stdout + stderr
			has := func(part string) bool { return strings.Contains(text, part) }
			if status != c.status || slices.ContainsFunc(c.says, func(part string) bool { return !has(part) }) || slices.ContainsFunc(c.omits, has) {
				t.Errorf("want status %d, with %q and without %q; got status %d:\n%s", c.status, c.says, c.omits, status, text)
			}
			if diff := cmp.Diff(others, c.server.daemonSets); diff != "" || (c.server.created != nil) != c.creates {
				t.Errorf("created a DaemonSet: %t; the DaemonSets before and after:\n%s", c.server.created != nil, diff)
			}
		})
	}
}

func TestAnInterruptedCheckDeletesItsDaemonSet(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	server := &checkServer{onCreate: interrupt}
	status, _, stderr := server.check(ctx, t, "--image=example")
	if status != exitError || !strings.Contains(stderr, "interrupted") || server.created == nil || len(server.daemonSets) > 0 {
		t.Errorf("status %d, and %d DaemonSets are left:\n%s", status, len(server.daemonSets), stderr)
	}
}

func TestCheckLeavesADaemonSetThatReplacedItsOwn(t *testing.T) {
	server := &checkServer{}
	server.onCreate = func() { server.daemonSets[0].UID = "another" }
	if _, _, stderr := server.check(t.Context(), t, "--image=example"); len(server.daemonSets) != 1 {
		t.Errorf("the DaemonSet is gone:\n%s", stderr)
	}
}

func TestCheckTellsHowToDeleteWhatItCouldNot(t *testing.T) {
	server := &checkServer{fails: map[string]int{"delete": http.StatusInternalServerError}}
	status, stdout, stderr := server.check(t.Context(), t, "--image=example", "-o", "json")
	if status != exitError || !strings.Contains(stderr, "kubectl -n kube-system delete daemonset "+server.created.Name) {
		t.Errorf("status %d:\n%s", status, stderr)
	}
	var report checkReport
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || len(report.Services) == 0 || len(report.Nodes) != 1 || report.Nodes[0].Nodes[0] != "node1" {
		t.Errorf("the results are lost (%v):\n%s", err, stdout)
	}
}

func TestCheckRunsAsTheRunningProxyDoes(t *testing.T) {
	chart := deployed(t, "base/daemonset.yaml")
	kubeadm := deployed(t, "kubeadm-patch.yaml")
	kubeadm.Labels = map[string]string{"k8s-app": "kube-proxy"}
	kubeadm.Spec.Template.Spec.ServiceAccountName = "kube-proxy"
	kubeadm.Spec.Template.Spec.Containers[0].Image = "localhost/mirror:1"
	kubeadm.Spec.Template.Spec.Containers[0].Command = []string{"/go-runner", "--log-file=/var/log/kube-proxy", "/usr/local/bin/kube-proxy", "--v=2"}
	for _, c := range []struct {
		proxy appsv1.DaemonSet
		flags []string
	}{{chart, chart.Spec.Template.Spec.Containers[0].Args}, {kubeadm, append([]string{"--v=2"}, kubeadm.Spec.Template.Spec.Containers[0].Args...)}} {
		server := &checkServer{daemonSets: []appsv1.DaemonSet{c.proxy}}
		if status, stdout, stderr := server.check(t.Context(), t); status != 0 || server.created == nil {
			t.Fatalf("status %d:\n%s%s", status, stdout, stderr)
		}
		proxy := c.proxy.Spec.Template.Spec
		want := deployed(t, "check.yaml").Spec.Template.Spec
		want.ServiceAccountName = proxy.ServiceAccountName
		want.Volumes = proxy.Volumes
		want.Containers[0].Image = proxy.Containers[0].Image
		want.InitContainers[0].Image = proxy.Containers[0].Image
		want.InitContainers[0].Env = proxy.Containers[0].Env
		want.InitContainers[0].VolumeMounts = proxy.Containers[0].VolumeMounts
		want.InitContainers[0].Args = slices.Concat([]string{"check", "answer", "/dev/termination-log"}, c.flags)
		if diff := cmp.Diff(want, server.created.Spec.Template.Spec); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}

	kubeadm.Spec.Template.Spec.Containers = []corev1.Container{{Name: "kube-proxy", Image: "localhost/kube-proxy:1"}}
	server := &checkServer{daemonSets: []appsv1.DaemonSet{kubeadm}}
	if _, stdout, _ := server.check(t.Context(), t); server.created != nil {
		t.Errorf("the check ran with kube-proxy's image:\n%s", stdout)
	}
}
