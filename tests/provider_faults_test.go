package tests

import (
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// These tests meet, through the plugin, faults of the EFA provider that docs/providers.md lists.

// onEFAFabric runs a parallel subtest on the oldest and the newest release of the efa fabric.
func onEFAFabric(t *testing.T, env []string, test func(*testing.T, *harness.EFA)) {
	for _, release := range []string{"1.22", "2.6"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			test(t, harness.NewEFA(t, harness.EFAConfig{Model: "p5", Libfabric: release, Fabric: "efa", Env: env}))
		})
	}
}

func TestEFAPeersReconnectAfterARest(t *testing.T) {
	t.Parallel()
	onEFAFabric(t, nil, func(t *testing.T, efa *harness.EFA) {
		harness.Job{Scenario: "reconnect_after_rest", Setup: efa.Setup()}.Run(t)
	})
}

func TestEFAPeersHearEachOtherAfterAFailedSend(t *testing.T) {
	t.Parallel()
	onEFAFabric(t, []string{"EFA_STANDIN_GIVE_UP_MS=200"}, func(t *testing.T, efa *harness.EFA) {
		var mend func()
		harness.Job{Scenario: "send_during_outage", Setup: efa.Setup(), RankEnv: map[int][]string{1: efa.Host(1).Env},
			At: map[string]func(*harness.Rank){
				"connected": func(*harness.Rank) { mend = efa.Cut(harness.DropBoth, 1, 0) },
				"sent": func(*harness.Rank) {
					harness.Eventually(t, "a send has failed", func() bool { return len(efa.Counts().Errors) > 0 })
					time.Sleep(time.Second) // so that spare endpoints fail too
					mend()
				},
			}}.Run(t)
	})
}

func TestEFAWarnsWhereAnAbortMayCrash(t *testing.T) {
	t.Parallel()
	efa := harness.NewEFA(t, harness.EFAConfig{Model: "p4d", Libfabric: "1.22", Fabric: "efa"})
	for size, want := range map[string]bool{"8801": false, "1048576": true} {
		setup := efa.Setup().With(harness.Env("WEFT_PROTOCOL=sendrecv", "FI_EFA_INTER_MIN_READ_MESSAGE_SIZE="+size))
		if said := (harness.Job{Scenario: "ends_by_exit", Setup: setup}).Run(t); strings.Contains(said, "use libfabric 2.5") != want {
			t.Errorf("with reads from %s bytes, the plugin said:\n%s", size, said)
		}
	}
}

func TestEFAAcceptsTheFirstWriteOnEveryRail(t *testing.T) {
	t.Parallel()
	efa := harness.NewEFA(t, harness.EFAConfig{NICs: 4})
	harness.Job{Scenario: "bulk messages=1", Setup: efa.Setup().With(efa.Rails()), At: map[string]func(*harness.Rank){
		"moved": func(*harness.Rank) {
			if counts := efa.Counts(); counts.Writes < 8 || counts.Errors["unknown peer"] > 0 {
				t.Errorf("the NICs counted %+v", counts)
			}
		},
	}}.Run(t)
}

// NewEFA fails the test at an overrun. The queue has room for one peer's allowance, and far from all its writes.
func TestEFASendersWaitForAStoppedReceiversQueue(t *testing.T) {
	t.Parallel()
	efa := harness.NewEFA(t, harness.EFAConfig{Env: []string{"EFA_STANDIN_CQ_ROOM=1024"}})
	const allowance = 256
	harness.Job{Scenario: "crowded_receiver", Setup: efa.Setup(), At: map[string]func(*harness.Rank){
		"sent": func(*harness.Rank) {
			harness.Eventually(t, "the sender has used its allowance", func() bool { return efa.Counts().Writes >= allowance })
			time.Sleep(300 * time.Millisecond) // for any that should not follow
			if writes := efa.Counts().Writes; writes > 2*allowance {
				t.Errorf("%d of 9,600 writes went to a receiver that polls nothing", writes)
			}
		},
	}}.Run(t)
}

func TestEFASurvivesAbortsUnderSendRecvOnOldReleases(t *testing.T) {
	t.Parallel()
	for _, release := range []string{"1.22", "2.1"} {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			efa := harness.NewEFA(t, harness.EFAConfig{Model: "p4d", Libfabric: release})
			run(t, efa.Setup().With(harness.SendRecv, brief), "abort_receiver_midway frozen=1", "abort_sender_midway frozen=1")
		})
	}
}
