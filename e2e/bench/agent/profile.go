package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"sync"
)

// profile starts a CPU profile of the proxy, or a heap profile if seconds is 0. The returned function waits for the profile.
// profile does nothing unless the job asks for profiles.
func (t *trial) profile(name string, seconds int) (wait func()) {
	var background sync.WaitGroup
	if t.Profile {
		path := filepath.Join(t.Share, fmt.Sprintf("%s-%d.pprof", name, t.Services))
		background.Go(func() {
			if err := t.proxy.until(func() error { return saveProfile(path, seconds) }); err != nil {
				log.Print("no profile: ", err)
			}
		})
	}
	return background.Wait
}

func saveProfile(path string, seconds int) error {
	page := fmt.Sprint("profile?seconds=", seconds)
	if seconds == 0 {
		page = "heap?gc=1"
	}
	response, err := http.Get("http://127.0.0.1:10249/debug/pprof/" + page)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %q", response.Status, body)
	}
	return os.WriteFile(path, body, 0o644)
}
