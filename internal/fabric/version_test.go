package fabric

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// prefixOf returns where another release of libfabric is installed.
func prefixOf(t *testing.T, release string) string {
	t.Helper()
	prefix := os.Getenv("WEFT_TEST_LIBFABRIC_" + release)
	if prefix == "" {
		t.Skipf("WEFT_TEST_LIBFABRIC_%s is not set", release)
	}
	return prefix
}

func TestNewerLayoutsMatchTheHeadersOf1_22(t *testing.T) {
	include := filepath.Join(prefixOf(t, "1_22"), "include")
	if out, err := exec.CommandContext(t.Context(), "cc", "-fsyntax-only", "-I", include, "testdata/layouts.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestTheSameBinaryRunsOnOtherReleases(t *testing.T) {
	for release, api := range map[string]string{"1_15": "1.15", "1_22": "1.22", "2_6": "2.6"} {
		t.Run(api, func(t *testing.T) {
			child := exec.CommandContext(t.Context(), os.Args[0], "-test.skip=OtherReleases|Headers")
			child.Env = append(os.Environ(), "LD_LIBRARY_PATH="+filepath.Join(prefixOf(t, release), "lib"), "WEFT_TEST_API="+api)
			if out, err := child.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
		})
	}
}

func TestTheNewestCommonAPIIsAskedFor(t *testing.T) {
	want := os.Getenv("WEFT_TEST_API")
	if want == "" {
		want = min(loadedVersion(), v2_6).String()
	}
	found := must(Discover(Query{}))(t)
	if granted := version(found.NICs[0].info.fabric_attr.api_version); found.API != want || granted.String() != want {
		t.Fatalf("asked for %s and got %s, want %s", found.API, granted, want)
	}
}
