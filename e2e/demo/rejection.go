package main

import (
	"errors"
	"net/netip"
	"syscall"
)

func traceRejection(s *stage) error {
	caller := s.pods[0]
	wrongPort := netip.AddrPortFrom(serviceAddr.Addr(), serviceAddr.Port()+1)
	say("The pod %s connects to %s, a port that the Service does not have.", caller.name, wrongPort)
	if _, err := caller.request(wrongPort); !errors.Is(err, syscall.ECONNREFUSED) {
		return errors.Join(errors.New("the connection was not refused"), err)
	}
	if err := s.showDump("ipvsctl-dump", "default/web", "--rejected"); err != nil {
		return err
	}
	confirm("the connection was refused, and the list names the pod that made it")
	return nil
}
