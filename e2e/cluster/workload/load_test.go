package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"testing"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/cluster/tally"
)

// The cluster test wants no failures, which means something only if they are counted.
func TestLoadCountsBrokenConnections(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()

	var out bytes.Buffer
	if err := load(listener.Addr().String(), listener.Addr().String(), 3*interval, &out); !errors.Is(err, errTimeLimit) {
		t.Fatal(err)
	}
	var first tally.Tally
	if err := json.NewDecoder(&out).Decode(&first); err != nil {
		t.Fatal(err)
	}
	if first.Failed != 2 || len(first.Failures) != 2 || first.Held != 0 || len(first.Answers) != 0 {
		t.Errorf("the first round gave %+v, want a failure of each kind and no answer", first)
	}
}
