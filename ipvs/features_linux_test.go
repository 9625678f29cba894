package ipvs

import (
	"errors"
	"strings"
	"testing"
)

func TestSCTPIsFoundAmongTheKernelsFunctions(t *testing.T) {
	const (
		sockets = "0000000000000000 T sctp_connect\t[sctp]\n"
		tcp     = "0000000000000000 t tcp_conn_schedule\t[ip_vs]\n"
	)
	for _, sctp := range []string{"0000000000000000 t sctp_conn_schedule\t[ip_vs]\n", "0000000000000000 t sctp_conn_schedule.llvm.42\n"} {
		if err := findSCTP(strings.NewReader(tcp + sctp)); err != nil {
			t.Errorf("with %q: %v", sctp, err)
		}
	}
	if err := findSCTP(strings.NewReader(sockets + tcp)); !errors.Is(err, ErrNoSCTP) {
		t.Errorf("with SCTP sockets alone: got %v, want ErrNoSCTP", err)
	}
	if err := findSCTP(strings.NewReader(sockets)); err == nil || errors.Is(err, ErrNoSCTP) {
		t.Errorf("where IPVS is not listed: got %v, want an error that says so", err)
	}
}
