//go:build e2e

package e2e

import (
	"bytes"
	"embed"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/fetch"
	"github.com/ipvs-proxy/ipvs-proxy/e2e/internal/rig"
)

//go:embed testdata/sip-*.xml
var sipScenarios embed.FS

const (
	sipPort       = 5060
	sipTargetPort = 5070
	mediaPorts    = "10000-19999"
	// audioPackets is the length of a call's audio. A packet has 160 bytes, which are 20 ms.
	audioPackets = 20
)

// Phones run SIPp on the rig's hosts, and count its packets there.
type phones struct {
	t       *testing.T
	s       *rig.Scenario
	program string
	dir     string // holds SIPp's scenarios and the audio
}

func newPhones(t *testing.T, s *rig.Scenario) phones {
	t.Helper()
	program, err := fetch.SIPp.Path()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, sipScenarios); err != nil {
		t.Fatal(err)
	}
	dir = filepath.Join(dir, "testdata")
	if err := os.WriteFile(filepath.Join(dir, "audio.ulaw"), bytes.Repeat([]byte{0xff}, 160*audioPackets), 0o644); err != nil {
		t.Fatal(err)
	}
	return phones{t, s, program, dir}
}

func (p phones) command(h *rig.Host, arguments string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), p.program, strings.Fields(fmt.Sprintf("-nostdin -i %s -mi %[1]s %s", h.Addrs.V4, arguments))...)
	cmd.Dir = p.dir
	return cmd
}

// answer has a pod take calls until the test ends. It sends back all media that comes to mediaPort.
func (p phones) answer(pod *rig.Host, service netip.Addr, mediaPort int) {
	p.t.Helper()
	cmd := p.command(pod, fmt.Sprintf("-sf sip-callee.xml -p %d -mp %d -rtp_echo -key service_ip %s", sipTargetPort, mediaPort, service))
	if err := pod.Do(cmd.Start); err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context kills it
	p.countPackets(pod, fmt.Sprint("udp dport ", sipTargetPort), "udp dport "+mediaPorts)
	p.s.Eventually(func() error {
		if sockets := p.s.Run(pod, "ss -Huln"); !strings.Contains(sockets, fmt.Sprint(":", mediaPort)) || !strings.Contains(sockets, fmt.Sprint(":", sipTargetPort)) {
			return fmt.Errorf("SIPp does not listen on %s:\n%s", pod, sockets)
		}
		return nil
	})
}

// call makes one call, and fails the test unless the call is answered and ends in order.
func (p phones) call(from *rig.Host, service netip.Addr) {
	p.t.Helper()
	p.countPackets(from, fmt.Sprintf("ip saddr %s udp sport %d", service, sipPort), fmt.Sprintf("ip saddr %s udp sport %s", service, mediaPorts))
	cmd := p.command(from, fmt.Sprintf("-sf sip-caller.xml -m 1 -timeout 15s -timeout_error %s:%d", service, sipPort))
	var output []byte
	if err := from.Do(func() (err error) { output, err = cmd.CombinedOutput(); return err }); err != nil {
		p.t.Fatalf("the call from %s: %v\n%s", from, err, output)
	}
}

// countPackets counts the packets that a host receives, by a match for signalling and one for media.
func (p phones) countPackets(h *rig.Host, signalling, media string) {
	p.s.Run(h, `nft 'table ip calls { counter signalling {}; counter media {}; chain in { type filter hook input priority 0; %s counter name signalling; %s counter name media; }; }'`,
		signalling, media)
	p.s.RunAtEnd(h, "nft delete table ip calls")
}

// received returns how many packets a counter of countPackets has, and resets it.
func (p phones) received(h *rig.Host, counter string) (packets int) {
	p.t.Helper()
	listing := p.s.Run(h, "nft reset counter ip calls %s", counter)
	_, count, _ := strings.Cut(listing, "packets ")
	if _, err := fmt.Sscan(count, &packets); err != nil {
		p.t.Fatalf("no count on %s: %v\n%s", h, err, listing)
	}
	return packets
}

// Each pod has a media port of its own, so media that goes to another pod than its call does not come back.
func TestSIPCallAndItsMediaMeetInOnePod(t *testing.T) {
	rig.Slow(t)
	s := rig.Begin(t)
	phones := newPhones(t, s)
	pods := []*rig.Host{s.PodA, s.PodB, s.FarA}
	pbx := balancerOf(s, "pbx", pods...).WithPort("sip", corev1.ProtocolUDP, sipPort, sipTargetPort).
		Annotated("port-ranges", fmt.Sprintf("udp/%d, udp/%s", inRange, mediaPorts)).WithAffinity(time.Minute)
	s.Apply(pbx)
	waitBalancerBound(s, s.Node1, pbx)
	address := pbx.LoadBalancerIP().Addrs.V4
	for i, pod := range pods {
		phones.answer(pod, address, 10000+4000*i)
	}
	// If the range and the SIP port each took turns of their own, this would put them out of step.
	s.Ask(s.Node1.Host, pbx.LoadBalancerIP().At(inRange).UDP())

	callees := map[*rig.Host]bool{}
	for _, caller := range []*rig.Host{s.Outside, s.Client} {
		phones.call(caller, address)
		for _, pod := range pods {
			signalling := phones.received(pod, "signalling")
			media := phones.received(pod, "media")
			want := 0
			if signalling > 0 {
				callees[pod] = true
				want = audioPackets
			}
			if media != want {
				t.Errorf("%s got %d packets of signalling and %d of media from %s, want %d of media", pod, signalling, media, caller, want)
			}
		}
		if media := phones.received(caller, "media"); media != audioPackets {
			t.Errorf("%d of %d packets of media came back to %s", media, audioPackets, caller)
		}
	}
	if len(callees) != 2 {
		t.Errorf("%d pods took part in two calls, want 2", len(callees))
	}
}
