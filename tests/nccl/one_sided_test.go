package nccl

import (
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

const (
	meshConnected = "NET/weft: one-sided transfers: connected"
	declined      = "NET/weft: one-sided transfers are off: "
)

var verbose = harness.Env("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,NET")

// eachOneSidedRelease runs a test on the releases that load one of the tables.
// Outside the matrix it leaves out those before oldest.
func eachOneSidedRelease(t *testing.T, oldest string, test func(t *testing.T, release string, withoutGDRCopy harness.Setup)) {
	for _, release := range Releases(t) {
		if release >= "2.28" && (*matrix || release >= oldest) {
			t.Run(release, func(t *testing.T) {
				t.Parallel()
				setup := Release(t, release).With(gpuDirect("efa")(t))
				if !*matrix {
					setup = setup.With(brief)
				}
				test(t, release, setup)
			})
		}
	}
}

// Before 2.30.7, NCCL takes a plugin's table for its kernels alone, and ncclPutSignal needs InfiniBand.
func putsSignals(release string) bool { return release >= "2.30.7" }

func TestOneSided(t *testing.T) {
	eachOneSidedRelease(t, "2.28", func(t *testing.T, release string, setup harness.Setup) {
		setup = setup.With(harness.GDRCopy(), verbose)
		if !putsSignals(release) {
			setup = setup.With(harness.Options("puts=0"))
		}
		ranks := 2
		if *matrix {
			ranks = 4
		}
		output := trial{scenario: "one_sided", ranks: ranks}.run(t, setup)
		if !strings.Contains(output, meshConnected) || len(Warnings(output)) > 0 {
			t.Errorf("NCCL did not connect through weft's table, or weft warned:\n%s", output)
		}
		if putsSignals(release) && *matrix {
			trial{scenario: "one_sided leave=1", ranks: 2}.run(t, setup)
			trial{scenario: "one_sided_lose_peer", ranks: 3, env: impatient, warns: "peer host2 "}.run(t, setup)
		}
	})
}

// Whether or not the tables can serve, a job that does not use them makes no connection for them and has no warning from weft.
func TestOtherJobsAreLeftAlone(t *testing.T) {
	eachOneSidedRelease(t, Newest, func(t *testing.T, _ string, setup harness.Setup) {
		for why, setup := range map[string]harness.Setup{"": setup.With(harness.GDRCopy()), "cannot load GDRCopy": setup} {
			output := trial{scenario: "cycles rounds=1", ranks: 2}.run(t, setup.With(verbose))
			if len(Warnings(output)) > 0 || strings.Contains(output, meshConnected) ||
				strings.Contains(output, declined) != (why != "") || !strings.Contains(output, why) {
				t.Errorf("want no warning, no connection for the tables, and a refusal only if %q:\n%s", why, output)
			}
		}
	})
}
