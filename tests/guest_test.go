package tests

import (
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestRunningShort(t *testing.T) {
	run(t, harness.Setup{}, "no_descriptors",
		"tight_limits ulimit=n step=3", "tight_limits ulimit=v step=200", "tight_limits ulimit=d step=40")
	const devices = 8
	run(t, harness.Env("WEFT_RAILS=lo"+strings.Repeat(";lo", devices-1)), "no_threads devices=8")
}

func TestSizesItselfForItsWorkOnALargeHost(t *testing.T) {
	run(t, harness.Env("GOMAXPROCS=192"), "few_threads")
}

func TestLeavesLimitsAndChildrenAlone(t *testing.T) {
	each(t, map[string]harness.Setup{"tcp": {}, "rxm": harness.Rxm, "shm": harness.Shm}, func(t *testing.T, provider harness.Setup) {
		run(t, provider, "leaves_no_trace")
		t.Run("2.6", func(t *testing.T) { run(t, provider.With(harness.Libfabric(t, "2.6")), "leaves_no_trace") })
	})
}

func TestDeliberateEndsAreQuiet(t *testing.T) { run(t, harness.Setup{}, "quiet_abort") }

func TestBareContainers(t *testing.T) {
	run(t, harness.Setup{}, "without_mounts")
	run(t, harness.Shm, "without_mounts cause=tmpfs", "shm_leftovers")
}
