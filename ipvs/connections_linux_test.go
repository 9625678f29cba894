package ipvs

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/testutil"
)

const connectionTable = `Pro FromIP   FPrt ToIP     TPrt DestIP   DPrt State       Expires PEName PEData
TCP 0AF40105 9C40 0A60000A 0050 0AF40202 1F90 ESTABLISHED    7499
TCP 0AF40105 0000 0A60000A 0050 0AF40202 1F90 ASSURED       10799
IP  0AF40105 0000 00000007 0000 0AF40202 0000 NONE             59
UDP fd00:0244:0000:0000:0000:0000:0000:0005 9C41 fd00:0096:0000:0000:0000:0000:0000:000a 0035 fd00:0244:0000:0000:0000:0000:0000:0001 0035 UDP             299 sip id
`

func TestConnectionsAreRead(t *testing.T) {
	var got []string
	note := func(c Connection) error {
		got = append(got, fmt.Sprint(c))
		return nil
	}
	want := []string{"{TCP 10.96.0.10:80 10.244.1.5:40000 10.244.2.2:8080 ESTABLISHED 2h4m59s}", "{UDP [fd00:96::a]:53 [fd00:244::5]:40001 [fd00:244::1]:53 UDP 4m59s}"}
	if err := scanConnections(strings.NewReader(connectionTable), note); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v", got, err)
	}
	if err := scanConnections(strings.NewReader("TCP 0AF401 9C40 0A60000A 0050 0AF40202 1F90 CLOSE 9"), note); err == nil {
		t.Error("a short address passed")
	}
}

func FuzzConnectionsAreWholeOrAnError(f *testing.F) {
	testutil.Seed(f, connectionTable)
	f.Fuzz(func(t *testing.T, text []byte) {
		_ = scanConnections(bytes.NewReader(text), func(c Connection) error {
			if !c.Client.IsValid() || !c.Real.IsValid() || c.Key.Protocol == 0 {
				t.Errorf("%+v was let through", c)
			}
			return nil
		})
	})
}
