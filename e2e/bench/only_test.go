package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOnlySelectsStepsBySizeAndSharesGuests(t *testing.T) {
	o := parseOptions(strings.Fields("--sizes=100,2000,10000 --peers=ipvs,nftables,released --nft=both --extras-size=100 " +
		"--only=first-boot,restart:2000,floor:10000,cold-start:10000,host-sockets,many-dead,dead-node,nodes,nodes-at-rest"))
	if err := o.checkSelections(); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, n := range o.sizes {
		for _, j := range o.narrow(o.jobs(n)) {
			got = append(got, fmt.Sprint(n, " ", j.Contender, " ", j.Steps))
		}
	}
	want := []string{
		"100 kube-proxy nftables [cold-start dead-node]",
		"100 ipvs-proxy released [cold-start host-sockets many-dead dead-node]",
		"100 ipvs-proxy [cold-start host-sockets many-dead dead-node nodes nodes-at-rest]",
		"2000 kube-proxy ipvs [first-boot restart]",
		"2000 kube-proxy nftables [first-boot restart]",
		"2000 kube-proxy nftables, this machine's nft [first-boot restart]",
		"2000 ipvs-proxy released [first-boot restart]",
		"2000 ipvs-proxy [first-boot restart]",
		"10000 kernel floor [floor]",
		"10000 ipvs-proxy released [cold-start]",
		"10000 ipvs-proxy [cold-start]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the guests (-want +got):\n%s", diff)
	}
}

func TestOnlyRefusesAStepThatWouldNotRun(t *testing.T) {
	for args, want := range map[string]string{
		"--only=restart:2000":                    "no contender takes the step restart:2000",
		"--only=many-dead":                       "needs EXTRAS_SIZE",
		"--only=nodes-at-rest --extras-size=100": "needs the step nodes",
	} {
		if err := parseOptions(strings.Fields(args)).checkSelections(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}
