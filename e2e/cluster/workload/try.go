package main

import (
	"log"
	"net"
	"time"
)

// try connects to each address in turn until the time limit, and logs the outcomes. It is the client of Services that reject it.
func try(addresses []string, limit time.Duration) error {
	for began := time.Now(); time.Since(began) < limit; time.Sleep(time.Second) {
		for _, address := range addresses {
			conn, err := net.DialTimeout("tcp", address, time.Second)
			if err == nil {
				err = conn.Close()
			}
			log.Printf("tried %s, and the error is %v", address, err)
		}
	}
	return errTimeLimit
}
