package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/cluster/tally"
)

const (
	interval       = 100 * time.Millisecond
	roundsPerTally = 10
	maxDuration    = 20 * time.Minute
	maxFailures    = 10 // how many failures the tally describes
	// patience allows for an emulated node that is starting a container.
	patience = 10 * time.Second
)

var errTimeLimit = errors.New("the load has reached its time limit")

// load runs rounds of requests. Each round opens one new connection to fresh, with no retry, and sends
// on the connection to held that stays open. load prints its tally as a line of JSON about once a second.
func load(fresh, held string, limit time.Duration, out io.Writer) error {
	kept, err := net.DialTimeout("tcp", held, patience)
	if err != nil {
		return err
	}
	defer kept.Close()

	count := tally.Tally{Answers: map[string]int{}}
	fail := func(what string, err error) {
		count.Failed++
		if count.Failed <= maxFailures {
			count.Failures = append(count.Failures, fmt.Sprintf("%s %s: %v", time.Now().UTC().Format(time.StampMilli), what, err))
		}
	}
	ticks := time.Tick(interval)
	for round, began := 0, time.Now(); time.Since(began) < limit; round++ {
		if version, err := connectAndAsk(fresh); err != nil {
			fail("new connection", err)
		} else {
			count.Answers[version]++
		}
		if _, err := ask(kept); err != nil {
			fail("held connection", err)
		} else {
			count.Held++
		}
		if round%roundsPerTally == 0 {
			if err := json.NewEncoder(out).Encode(count); err != nil {
				return err
			}
		}
		<-ticks
	}
	return errTimeLimit
}

func connectAndAsk(address string) (version string, err error) {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return ask(conn)
}

func ask(conn net.Conn) (version string, err error) {
	if err := conn.SetDeadline(time.Now().Add(patience)); err != nil {
		return "", err
	}
	if _, err := fmt.Fprintln(conn); err != nil {
		return "", err
	}
	line, err := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(line), err
}
