package ipvs

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/internal/nlsock"
)

var (
	addr     = netip.MustParseAddr
	addrPort = netip.MustParseAddrPort

	web = Key{Addr: addrPort("10.96.0.1:80"), Protocol: TCP}
	rr  = Settings{Scheduler: "rr"}
)

// samples are sorted by key, and use every field.
var samples = []VirtualServer{
	{Key: Key{Addr: addrPort("0.0.0.0:0"), Fwmark: 7}, Settings: rr},
	{Key: web, Settings: rr},
	{Key: Key{Addr: addrPort("10.96.0.1:80"), Protocol: UDP}, Settings: Settings{Scheduler: "sh", Flags: OnePacket | Sched1 | Sched2}},
	{Key: Key{Addr: addrPort("10.96.0.2:5060"), Protocol: UDP}, Settings: Settings{
		Scheduler: "wrr", Flags: Persistent, Timeout: 60, Netmask: addr("255.255.255.0"), Engine: "sip",
	}},
	{Key: Key{Addr: addrPort("[::]:0"), Fwmark: 7}, Settings: rr},
	{Key: Key{Addr: addrPort("[fd00::1]:443"), Protocol: TCP}, Settings: Settings{Scheduler: "lc", Flags: Persistent, Timeout: 10800}},
	{Key: Key{Addr: addrPort("[fd00::1]:443"), Protocol: SCTP}, Settings: Settings{
		Scheduler: "rr", Flags: Persistent, Timeout: 5, Netmask: addr("ffff:ffff:ffff:ffff::"),
	}},
}

func encode(op Op) []byte {
	var b nlsock.Batch
	putOp(&b, 1, op)
	return b.Payload(0)
}

func TestVirtualServersRoundTrip(t *testing.T) {
	for _, want := range samples {
		got, err := decodeVirtualServer(encode(Op{Verb: CreateVirtual, Key: want.Key, Settings: want.Settings}))
		if err != nil || got != want {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	}
}

func TestRealServersRoundTrip(t *testing.T) {
	for _, want := range []RealServer{{Addr: addrPort("10.244.0.5:8080"), Weight: 100}, {Addr: addrPort("[fd01::5]:1")}} {
		got, err := decodeRealServer(encode(Op{Verb: CreateReal, Key: web, Real: want.Addr, Weight: want.Weight}))
		if err != nil || got != want {
			t.Errorf("got %+v and %v, want %+v", got, err, want)
		}
	}
}

func TestInvalidOpsNameTheCause(t *testing.T) {
	create := func(key Key, s Settings) Op { return Op{Verb: CreateVirtual, Key: key, Settings: s} }
	web6 := Key{Addr: addrPort("[fd00::1]:80"), Protocol: TCP}
	for want, op := range map[string]Op{
		"unknown verb":            {Key: web},
		"address is missing":      {Verb: DeleteReal, Key: web},
		"has a zone":              create(Key{Addr: addrPort("[fe80::1%eth0]:80"), Protocol: TCP}, rr),
		"not TCP, UDP or SCTP":    create(Key{Addr: web.Addr}, rr),
		"a fwmark service takes":  create(Key{Addr: web.Addr, Fwmark: 1}, rr),
		"a scheduler name":        create(web, Settings{}),
		"a persistence engine":    create(web, Settings{Scheduler: "rr", Engine: strings.Repeat("x", 16)}),
		"belongs to the kernel":   create(web, Settings{Scheduler: "rr", Flags: svcFHashed}),
		"leave the netmask zero":  create(web, Settings{Scheduler: "rr", Netmask: addr("255.255.255.255")}),
		"virtual server's family": create(web6, Settings{Scheduler: "rr", Netmask: addr("255.0.0.0")}),
		"prefix of 1 to 127 bits": create(web6, Settings{Scheduler: "rr", Netmask: addr("ff00::ff")}),
	} {
		if err := op.validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", op, err, want)
		}
	}
}
