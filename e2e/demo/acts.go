package main

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// acts are the parts of the demo. They run in order, and each starts from the state that the previous act left.
var acts = []struct {
	title string
	play  func(*stage) error
}{
	{"Requests spread over the pods", spread},
	{"A pod drains: weight 0, and its open connection lives on", drain},
	{"Deleting the Service leaves nothing", deleteService},
	{"An annotation gives a canary one connection in ten", canary},
	{"ipvsctl-dump shows what the kernel does, and why", showDump},
	{"A refused connection is traced to its client", traceRejection},
	{"A pod's cable is pulled, and traffic goes on", pullPlug},
}

// rounds is how many requests each ready pod should answer.
const rounds = 3

func spread(s *stage) error {
	say("Create the Service web at %s, with %d ready endpoints.", serviceAddr, len(s.pods))
	if err := s.publish(); err != nil {
		return err
	}
	if err := s.showServers(); err != nil {
		return err
	}
	return s.showSpread(s.pods)
}

func drain(s *stage) error {
	conn, err := s.client.dial(serviceAddr)
	if err != nil {
		return err
	}
	s.held = conn
	name, err := conn.ask()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(s.pods, func(p *pod) bool { return p.name == name })
	if i < 0 {
		return fmt.Errorf("%q answered, which is no pod's name", name)
	}
	say("The client opens a connection and keeps it. It reaches %s.", name)

	say("Mark %s as terminating, as a rolling update would.", name)
	s.pods[i].terminating = true
	if err := s.publish(); err != nil {
		return err
	}
	if err := s.showServers(); err != nil {
		return err
	}
	if err := s.showSpread(slices.Delete(slices.Clone(s.pods), i, i+1)); err != nil {
		return err
	}

	switch again, err := conn.ask(); {
	case err != nil:
		return fmt.Errorf("the open connection broke: %w", err)
	case again != name:
		return fmt.Errorf("the open connection moved from %s to %s", name, again)
	}
	confirm("the open connection is still answered by %s", name)
	return nil
}

func deleteService(s *stage) error {
	defer s.held.Close()
	before, err := s.kernel.census()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(before, func(c count) bool { return c.n == 0 }) {
		return fmt.Errorf("the kernel does not hold the whole Service: %v", before)
	}

	say("Delete the Service. Its pods, its EndpointSlice and the open connection stay.")
	if err := s.unpublishService(); err != nil {
		return err
	}
	var after []count
	err = s.eventually(func() (err error) {
		if after, err = s.kernel.census(); err != nil {
			return err
		}
		if slices.ContainsFunc(after, func(c count) bool { return c.n != 0 }) {
			return fmt.Errorf("the kernel still holds %v", after)
		}
		return nil
	})
	if err != nil {
		return err
	}
	show("%-24s %6s %6s", "IN THE KERNEL", "BEFORE", "AFTER")
	for i := range before {
		show("%-24s %6d %6d", before[i].what, before[i].n, after[i].n)
	}

	if name, err := s.client.request(serviceAddr); err == nil {
		return fmt.Errorf("%s still answers at %s", name, serviceAddr)
	}
	for _, p := range s.pods {
		if _, err := s.client.request(p.endpoint()); err != nil {
			return fmt.Errorf("%s does not answer at its own address: %w", p.name, err)
		}
	}
	confirm("%s no longer answers, but each pod still answers at its own address", serviceAddr)
	return nil
}

func canary(s *stage) error {
	const connections, share = 40, 4
	bird := s.pods[len(s.pods)-1]
	s.weights = fmt.Sprintf("pod:%s=10,*=45", bird.name)
	say("Create the Service again, with the annotation  ipvs-proxy/weights: %q", s.weights)
	for _, p := range s.pods {
		p.terminating = false
	}
	if err := s.publish(); err != nil {
		return err
	}
	if _, err := s.awaitServers(); err != nil {
		return err
	}
	_, shares, err := s.connect(connections)
	if err != nil {
		return err
	}
	for _, p := range s.pods {
		show("%-6s %2d %s", p.name, shares[p.name], strings.Repeat("#", shares[p.name]))
	}
	if shares[bird.name] != share {
		return fmt.Errorf("%s answered %d of %d requests, want %d", bird.name, shares[bird.name], connections, share)
	}
	confirm("%s answered %d of %d new connections", bird.name, share, connections)
	return nil
}

func showDump(s *stage) error {
	return errors.Join(s.showDump("ipvsctl-dump"), s.showDump("ipvsctl-dump", "default/web", "--explain"))
}

func (s *stage) showDump(args ...string) error {
	say("$ ipvs-proxy %s", strings.Join(args, " "))
	out, err := exec.Command(s.proxy.cmd.Path, args...).CombinedOutput()
	if err != nil || !strings.Contains(string(out), s.pods[0].name) {
		return fmt.Errorf("it ended with %w, and printed: %s", cmp.Or(err, errors.New("no pod's name")), out)
	}
	for line := range strings.Lines(string(out)) {
		show("%s", strings.TrimSuffix(line, "\n"))
	}
	return nil
}
