// Package tests holds the black-box tests. They run the scenarios of the C host
// in tests/host, which loads the plugin and calls it as NCCL does.
package tests

import (
	"slices"
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// The suite is the scenarios that must pass on every provider, under every protocol.
var (
	transfers = []string{"sizes", "groups", "both_ways", "to_self", "flush", "too_large"}
	usage     = []string{"push_back", "several_accepts", "contexts", "threads", "caller_away"}
	endings   = []string{
		"ends_by_finalize connected=1", "ends_by_unload connected=1 abi=10", "ends_by_exit connected=1",
		"listener_closed", "sender_leaves", "sender_leaves_early", "close_while_registered",
	}
	aborts = []string{
		"abort_posted_receives", "abort_receiver_midway", "abort_sender_midway",
		"abort_receiver_midway frozen=1", "abort_sender_midway frozen=1",
		"abort_repeatedly", "abort_in_ring", "close_with_requests", "close_against_frozen_peer",
	}
	suite = slices.Concat(transfers, usage, endings, aborts)

	// essentials is a cross-section of the suite, for setups that differ little from one that runs it all.
	essentials = []string{
		"sizes", "groups", "threads", "ends_by_finalize connected=1", "abort_receiver_midway frozen=1", "abort_repeatedly",
	}
)

var (
	protocols = map[string]harness.Setup{"rdma": harness.RDMA, "sendrecv": harness.SendRecv}
	scopes    = map[string]harness.Setup{"process": harness.Env("WEFT_DOMAIN_SCOPE=process"), "thread": harness.ThreadScope}

	// brief keeps the whole matrix within minutes. TestSuite does the full amount of work.
	brief = harness.Options("shrink=4")
)

// each runs a parallel subtest for every setup.
func each(t *testing.T, setups map[string]harness.Setup, test func(*testing.T, harness.Setup)) {
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, setup)
		})
	}
}

// run runs a parallel subtest for every scenario.
func run(t *testing.T, setup harness.Setup, scenarios ...string) {
	for _, scenario := range scenarios {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			t.Log(harness.Job{Scenario: scenario, Setup: setup}.Run(t))
		})
	}
}

func TestSuite(t *testing.T) {
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		run(t, protocol, slices.Concat(suite, []string{"remap"})...)
	})
}

func TestProviders(t *testing.T) {
	each(t, map[string]harness.Setup{"rxm": harness.Rxm, "shm": harness.Shm}, func(t *testing.T, provider harness.Setup) {
		each(t, protocols, func(t *testing.T, protocol harness.Setup) { run(t, provider.With(protocol, brief), suite...) })
	})
}

// The binary that was built against the system's libfabric runs on newer ones.
func TestLibfabricVersions(t *testing.T) {
	for _, version := range []string{"1.22", "2.6"} {
		t.Run(version, func(t *testing.T) {
			library := harness.Libfabric(t, version).With(brief)
			each(t, protocols, func(t *testing.T, protocol harness.Setup) {
				run(t, library.With(protocol), slices.Concat(essentials, []string{"abort_in_ring", "signals"})...)
			})
			each(t, map[string]harness.Setup{"rxm": harness.Rxm, "shm": harness.Shm}, func(t *testing.T, provider harness.Setup) {
				run(t, library.With(provider), "sizes", "abort_repeatedly")
			})
		})
	}
}

func TestProgressModes(t *testing.T) {
	modes := map[string]harness.Setup{"thread": harness.Env("WEFT_PROGRESS=thread"), "caller": harness.Env("WEFT_PROGRESS=caller")}
	each(t, modes, func(t *testing.T, mode harness.Setup) {
		run(t, mode.With(brief), slices.Concat(essentials, []string{"caller_away", "idle"})...)
	})
}

func TestThreadScope(t *testing.T) {
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		run(t, harness.ThreadScope.With(protocol, brief), slices.Concat(endings, aborts, []string{"sizes", "threads", "contexts"})...)
	})
}

func TestWithoutEagerSendsOrCache(t *testing.T) {
	run(t, harness.Env("OFI_NCCL_EAGER_MAX_SIZE=-1", "OFI_NCCL_MR_CACHE_DISABLE=1").With(brief), transfers...)
}

func TestScale(t *testing.T) {
	run(t, harness.Setup{}, "many_connections", "many_registrations")
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		run(t, protocol, "many_messages", "all_to_all", "gibibyte")
	})
}

// libfabric 1.17 loses a description of each TCP endpoint, so leaks are looked for on a newer one.
func TestUnderAddressSanitizer(t *testing.T) {
	sanitized := harness.Sanitized.With(brief)
	t.Run("system libfabric", func(t *testing.T) {
		run(t, sanitized.With(harness.Env("ASAN_OPTIONS=detect_leaks=0")), essentials...)
	})
	t.Run("leaks too", func(t *testing.T) {
		known := harness.Env("LSAN_OPTIONS=suppressions=" + harness.Source("tests/testdata/libfabric-leaks.txt"))
		newer := sanitized.With(harness.Libfabric(t, "2.6"), known)
		run(t, newer, "groups", "abort_repeatedly", "too_large", "contexts", "close_with_requests",
			"listener_closed", "reload abi=8", "ends_by_unload connected=1", "bad_handles")
		run(t, newer.With(harness.SendRecv), "both_ways", "abort_receiver_midway frozen=1")
	})
}
