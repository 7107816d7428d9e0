// Bench times the NCCL plugin beside bare libfabric calls, and prints each figure
// beside its limit. "make bench" runs it; docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

type options struct {
	build    string // holds the plugin, and bench/ with the programs and results
	scripts  string // the project's folder of them
	sections string
	newer    string // the prefix of a second libfabric
	page     string
	rounds   int
	shrink   int
}

func (o options) file(name string) string { return filepath.Join(o.build, "bench", name) }

func main() {
	o := options{scripts: "scripts"}
	flag.StringVar(&o.build, "build", "build", "the `folder` that make built into; results go to bench/ in it")
	flag.StringVar(&o.sections, "sections", "", "the sections to take, of "+sectionNames()+" (default all)")
	flag.StringVar(&o.newer, "libfabric", os.Getenv("WEFT_TEST_LIBFABRIC_2_6"), "the `prefix` of a libfabric to measure beside the system's")
	flag.StringVar(&o.page, "page", "", "measure nothing, and write the saved results into this Markdown `file`")
	flag.IntVar(&o.rounds, "rounds", 25, "how many rounds to run")
	flag.IntVar(&o.shrink, "shrink", 1, "divide the work by this, to try the programs out")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, o, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out, progress io.Writer) error {
	chosen, err := chooseSections(o.sections)
	if err != nil {
		return err
	}
	if o.page != "" {
		return publish(o, chosen, out)
	}
	if o.rounds < 1 || o.shrink < 1 {
		return errors.New("rounds and shrink must be at least 1")
	}
	r := &runner{options: o, progress: progress}
	platforms, err := r.findPlatforms(ctx)
	if err != nil {
		return err
	}
	for _, s := range chosen {
		if !slices.ContainsFunc(platforms, s.runsOn) {
			fmt.Fprintf(progress, "Leaving out %s: its stand-in needs x86-64 and micromamba, mamba or conda.\n", s.name)
		}
	}
	chosen = slices.DeleteFunc(slices.Clone(chosen), func(s section) bool { return !slices.ContainsFunc(platforms, s.runsOn) })
	if len(chosen) == 0 {
		return errors.New("nothing is left to measure")
	}
	// The rounds before a failure are still worth having.
	rounds, failure := r.measure(ctx, chosen, platforms)
	if len(rounds) == 0 {
		return failure
	}
	missed := 0
	for _, s := range chosen {
		var own []round
		for i, r := range rounds {
			if s.inRound(i) {
				own = append(own, r)
			}
		}
		t, err := tabulate(s, platforms, own)
		if err != nil {
			return errors.Join(failure, err)
		}
		t.Conditions = conditionsNow(len(own), o.shrink)
		t.print(out)
		missed += t.misses()
		if err := t.save(o); err != nil {
			return errors.Join(failure, err)
		}
	}
	fmt.Fprintf(out, "Figures above their limit: %d. The results are in %s.\n", missed, o.file(""))
	return failure
}
