// Package compat checks that everything which a release made public is still there.
//
// It describes the public surface as lines of text, one for each thing that a user can
// depend on: api_test.go has the Go API and the JSON fields, and product_test.go the flags,
// settings, metrics and C symbols. Every line of released.txt must still be among them.
// Run it with `make compat`. At a release, `make compat RELEASE=1` adds what is new.
package compat

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
)

var (
	built   = flag.String("built", "", "the `folder` into which 'make build' has built")
	release = flag.Bool("release", false, "add the present surface to "+releasedFile)
)

const releasedFile = "released.txt"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestReleasedSurfaceIsKept(t *testing.T) {
	if *built == "" {
		t.Skip("run it with make compat")
	}
	packages := loadPackages(t)
	present := slices.Concat(goAPI(packages), jsonFields(t, packages), flags(), settings(), metricSeries(t), cSymbols())
	released := strings.FieldsFunc(string(must(os.ReadFile(releasedFile))), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range released {
		if !slices.Contains(present, line) {
			t.Errorf("removed or changed: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(released, present))))
	t.Logf("%d released items were checked, and %d are new", len(released), len(all)-len(released))
	if *release && !t.Failed() {
		must(0, os.WriteFile(releasedFile, []byte(strings.Join(all, "\n")+"\n"), 0o644))
	}
}
