package main

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weft/weft/tests/jobtest"
)

func TestDoctorFindsTightLimitsAndMissingMounts(t *testing.T) {
	// The wrong provider ends the examination early.
	doctor := jobtest.StartCommand(t, []string{"FI_PROVIDER=pigeon", "NCCL_NET_PLUGIN=none"}, "unshare", "--map-root-user", "--mount",
		"sh", "-ec", `mount -t tmpfs none /sys; ulimit -Sn 100; exec "$0" doctor`, os.Args[0])
	doctor.Exits(int(statusFailed))
	for _, text := range []string{"only 100 files", "raise ulimit -n", "/sys is not mounted"} {
		if !strings.Contains(doctor.Output(), text) {
			t.Errorf("no %q in:\n%s", text, doctor.Output())
		}
	}
}

func TestTheTightestCgroupCounts(t *testing.T) {
	root := t.TempDir()
	for group, counts := range map[string][2]string{"pod": {"100", "90"}, "pod/job": {"max", "5"}, "pod/job/rank": {"50", "5"}, "pids": {"20", "17"}} {
		must(0, os.MkdirAll(filepath.Join(root, group), 0o700))
		must(0, os.WriteFile(filepath.Join(root, group, "pids.max"), []byte(counts[0]+"\n"), 0o600))
		must(0, os.WriteFile(filepath.Join(root, group, "pids.current"), []byte(counts[1]+"\n"), 0o600))
	}
	for membership, want := range map[string]int{"0::/pod/job/rank": 10, "4:cpu:/pod\n3:pids:/docker/x": 3, "0::/": math.MaxInt, "": math.MaxInt} {
		if got := spareThreadsOfCgroup(root, membership); got != want {
			t.Errorf("%q leaves %d threads, want %d", membership, got, want)
		}
	}
}
