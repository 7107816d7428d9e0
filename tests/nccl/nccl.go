// Package nccl runs NVIDIA's own NCCL over the plugin, on a stand-in GPU.
// README.md says how that works, and job/ holds the scenarios.
//
// A test adds [Release] to the setup of a [harness.Job], and gives it a number of ranks.
package nccl

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// Newest is the release for tests that need only one.
const Newest = "2.32"

// building keeps two runs of make from writing the files that releases share.
var building sync.Mutex

// Release runs the scenarios of job/, in place of the C host's, under a release
// of NCCL such as "2.32". It skips the test unless scripts/with-nccl provides that one.
func Release(t testing.TB, release string) harness.Setup {
	t.Helper()
	for _, b := range builds(t) {
		if b.release != release {
			continue
		}
		building.Lock()
		defer building.Unlock()
		build := exec.Command("make", "-C", harness.Source("tests/nccl"),
			"BUILD="+harness.Built(""), "RELEASE="+b.version, "NCCL="+b.prefix)
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", build, err, out)
		}
		return harness.Setup{Folder: "nccl-" + b.version}
	}
	t.Skipf("WEFT_TEST_NCCL does not list NCCL %s", release)
	return harness.Setup{}
}

// Releases lists those that are at hand. It skips the test if none is.
func Releases(t testing.TB) (releases []string) {
	t.Helper()
	for _, b := range builds(t) {
		releases = append(releases, b.release)
	}
	return releases
}

// A build is an installed NCCL: release 2.32, say, at version 2.32.3.
type build struct{ release, version, prefix string }

func builds(t testing.TB) (all []build) {
	t.Helper()
	list := os.Getenv("WEFT_TEST_NCCL")
	if list == "" {
		t.Skip("WEFT_TEST_NCCL is empty; scripts/with-nccl sets it, on x86-64")
	}
	entry := regexp.MustCompile(`^((\d+\.\d+)[.\d]*)=(.+)$`)
	for text := range strings.SplitSeq(list, ":") {
		parts := entry.FindStringSubmatch(text)
		if parts == nil {
			t.Fatalf("WEFT_TEST_NCCL holds %q, which is not RELEASE=PREFIX", text)
		}
		all = append(all, build{version: parts[1], release: parts[2], prefix: parts[3]})
	}
	return all
}

// Warnings returns the lines of a job's output in which weft warns.
func Warnings(output string) []string {
	return slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool {
		return !strings.Contains(line, "NCCL WARN NET/weft")
	})
}
