package rig

import (
	"fmt"
	"net"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file has what the scenarios need to run the manual's examples.

// ValidateYAML has the API server validate one YAML document without storing it, and returns the server's error.
// An unknown or repeated field is an error. object gives the document's kind, namespace and name.
func (s *Scenario) ValidateYAML(object Object, document string) error {
	return s.api.patch(object).
		Param("dryRun", metav1.DryRunAll).
		Param("fieldValidation", metav1.FieldValidationStrict).
		Body([]byte(document)).Do(s.t.Context()).Error()
}

// ServeUDP makes a host answer on more UDP ports of its IPv4 address, until the end of the scenario.
func (s *Scenario) ServeUDP(h *Host, ports ...uint16) {
	s.t.Helper()
	for _, port := range ports {
		var conn *net.UDPConn
		s.check(h.Do(func() (err error) {
			conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(h.Addrs.V4, port)))
			return err
		}))
		s.atEnd(conn.Close)
		go answerUntilClosed(conn)
	}
}

// answerUntilClosed gives the same answers as answerDatagrams. An error shows as silence at the client.
func answerUntilClosed(conn *net.UDPConn) {
	request := make([]byte, 64)
	for {
		_, client, err := conn.ReadFromUDPAddrPort(request)
		if err != nil {
			return
		}
		_, _ = conn.WriteToUDPAddrPort(fmt.Appendln(nil, conn.LocalAddr(), client), client)
	}
}
