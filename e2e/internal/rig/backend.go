package rig

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// The ports on which every host answers.
const (
	BackendPort      = 8080
	OtherBackendPort = 9090
)

// serve starts the host's backends, which run until the process ends. A backend answers
// each line or datagram with its own address and the client's address.
func (h *Host) serve() error {
	return h.Do(func() error {
		for _, port := range []uint16{BackendPort, OtherBackendPort} {
			for _, target := range h.Addrs.At(port).BothFamilies() {
				for _, protocol := range Protocols {
					if err := listen(target.Over(protocol)); err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
}

func listen(target Target) error {
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	switch target.Protocol {
	case corev1.ProtocolUDP:
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(target.AddrPort()))
		if err == nil {
			go answerDatagrams(conn)
		}
		return err
	case corev1.ProtocolSCTP:
		config.Control = becomeSCTP
	}
	listener, err := config.Listen(context.Background(), "tcp", target.AddrPort().String())
	if err == nil {
		go answerStreams(listener)
	}
	return err
}

func answerStreams(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			panic(fmt.Sprintf("a backend stopped: %v", err))
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintln(conn, conn.LocalAddr(), conn.RemoteAddr())
			}
		}()
	}
}

func answerDatagrams(conn *net.UDPConn) {
	for request := make([]byte, 64); ; {
		_, client, err := conn.ReadFromUDPAddrPort(request)
		if err != nil {
			panic(fmt.Sprintf("a backend stopped: %v", err))
		}
		// A reply that cannot be sent shows as silence at the client.
		_, _ = conn.WriteToUDPAddrPort(fmt.Appendln(nil, conn.LocalAddr(), client), client)
	}
}

// becomeSCTP swaps a fresh TCP socket for an SCTP one. Package net has no SCTP,
// but a one-to-one SCTP socket takes the same system calls as TCP.
func becomeSCTP(_, address string, conn syscall.RawConn) error {
	family := unix.AF_INET
	if netip.MustParseAddrPort(address).Addr().Is6() {
		family = unix.AF_INET6
	}
	sctp, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.IPPROTO_SCTP)
	if err != nil {
		return fmt.Errorf("open an SCTP socket: %w", err)
	}
	defer unix.Close(sctp)
	var dupErr error
	if err := conn.Control(func(tcp uintptr) { dupErr = unix.Dup3(sctp, int(tcp), unix.O_CLOEXEC) }); err != nil {
		return err
	}
	return dupErr
}
