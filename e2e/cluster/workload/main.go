// Workload is the program in the test's pods.
//
//	workload                    wait, as a pause container does
//	workload serve VERSION      answer each line on port 8080 with VERSION
//	workload load FRESH HELD    keep connecting to FRESH, and hold one connection to HELD
//	workload try ADDRESS...     keep connecting to each ADDRESS, whether that fails or not
package main

import (
	"bufio"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	switch args := os.Args[1:]; {
	case len(args) == 0:
	case len(args) == 2 && args[0] == "serve":
		go func() { log.Fatal(serve(args[1])) }()
	case len(args) == 3 && args[0] == "load":
		go func() { log.Fatal(load(args[1], args[2], maxDuration, os.Stdout)) }()
	case len(args) > 1 && args[0] == "try":
		go func() { log.Fatal(try(args[1:], maxDuration)) }()
	default:
		log.Fatal("usage: workload [serve VERSION | load FRESH HELD | try ADDRESS...]")
	}
	<-stop
}

func serve(version string) error {
	listener, err := net.Listen("tcp", ":8080")
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				if _, err := fmt.Fprintln(conn, version); err != nil {
					return
				}
			}
		}()
	}
}
