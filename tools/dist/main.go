// Dist packs a built ipvs-proxy for release. The Makefile runs it in the root
// of the repository.
package main

import (
	"errors"
	"log"
	"os"
)

const usage = `usage:
  dist image OUT NAME VERSION BINARY...   write an OCI archive, from one binary for each architecture
  dist archive BINARY OUT                 write a .tar.gz, with the licence, the manual and deploy/
  dist parameters                         check VERSION, REGISTRY, DOWNLOAD_URL and DOCS_URL in the environment
  dist release DIR BINARY...              replace DIR/release with a release that has those parameters
  dist roots OUT                          write the image's certificate authorities`

func main() {
	log.SetFlags(0)
	log.SetPrefix("dist: ")
	var err error
	switch args := os.Args[1:]; {
	case len(args) >= 5 && args[0] == "image":
		err = writeImage(args[1], args[2], args[3], maxImageSize, args[4:]...)
	case len(args) == 3 && args[0] == "archive":
		err = writeArchive(args[1], args[2])
	case len(args) == 1 && args[0] == "parameters":
		_, err = readParameters(os.Getenv)
	case len(args) >= 3 && args[0] == "release":
		err = writeRelease(args[1], args[2:])
	case len(args) == 2 && args[0] == "roots":
		err = os.WriteFile(args[1], publicRoots(), 0o644)
	default:
		err = errors.New(usage)
	}
	if err != nil {
		log.Fatal(err)
	}
}
