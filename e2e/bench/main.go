// Bench measures ipvs-proxy, kube-proxy and the bare kernel, each on a fresh
// guest, against one API server. docs/testing.md gives the options and the method.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/ipvs-proxy/ipvs-proxy/e2e/bench/report"
)

func main() {
	log.SetFlags(log.Ltime)
	if err := run(parseOptions(os.Args[1:])); err != nil {
		log.Fatal(err)
	}
}

func run(o options) error {
	for _, n := range slices.Concat(o.extrasSizes, o.ratePeerSizes) {
		if !slices.Contains(o.sizes, n) {
			return fmt.Errorf("%d is not among the sizes %v", n, o.sizes)
		}
	}
	if err := o.checkSelections(); err != nil {
		return err
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var results report.Run
	var err error
	if len(o.merge) > 0 {
		if results, err = merge(o.merge); err != nil {
			return err
		}
	} else {
		b := &bench{options: o}
		err = b.measure(ctx)
		results = b.results
	}
	if len(results.Results) == 0 {
		return err
	}
	fmt.Print("\n", results.Markdown())
	if slices.ContainsFunc(results.Results, func(r report.Result) bool { return r.Failure != "" }) {
		err = errors.Join(err, errors.New("some measurements failed"))
	}
	return errors.Join(err, save(o.out, results))
}

func merge(paths []string) (merged report.Run, err error) {
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return merged, err
		}
		var one report.Run
		if err := json.Unmarshal(text, &one); err != nil {
			return merged, fmt.Errorf("%s: %w", path, err)
		}
		merged.Merge(one)
	}
	return merged, nil
}

func save(dir string, results report.Run) error {
	text, err := json.MarshalIndent(results, "", " ")
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), append(text, '\n'), 0o644),
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(results.Markdown()), 0o644),
		os.WriteFile(filepath.Join(dir, "change.svg"), []byte(results.SVG()), 0o644),
	)
}
