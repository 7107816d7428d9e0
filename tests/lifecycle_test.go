package tests

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

var cycles = flag.Int("cycles", 30, "how many lives TestSoak runs")

func TestLifecycle(t *testing.T) {
	each(t, scopes, func(t *testing.T, scope harness.Setup) {
		run(t, scope,
			"ends_by_finalize", "ends_by_unload abi=8", "ends_by_unload", "ends_by_exit abi=6", "ends_by_exit reloaded=1",
			"calls_during_exit", "reload abi=8", "reload", "domain_owners", "listener_closed")
		run(t, scope.With(harness.Faults()), "lean_init")
	})
}

func TestEveryCallMayFail(t *testing.T) {
	each(t, map[string]harness.Setup{
		"rdma":         harness.Faults().With(harness.RDMA),
		"sendrecv":     harness.Faults().With(harness.SendRecv),
		"thread scope": harness.Faults().With(harness.ThreadScope),
		"cxi":          harness.Strict("cxi"),
		"efa, GPU":     harness.Strict("efa").With(harness.GPU),
	}, func(t *testing.T, setup harness.Setup) { t.Log(harness.Job{Scenario: "sweep", Setup: setup}.Run(t)) })
}

func TestPanicsStayInside(t *testing.T) {
	each(t, map[string]harness.Setup{
		"borrowed turn": harness.Env("WEFT_PROGRESS=caller"),
		"own thread":    harness.Env("WEFT_PROGRESS=thread"),
		"thread scope":  harness.ThreadScope,
	}, func(t *testing.T, setup harness.Setup) { harness.Job{Scenario: "panic_in_turn", Setup: setup}.Run(t) })
}

func TestGoodGuest(t *testing.T) {
	each(t, map[string]harness.Setup{"tcp": {}, "shm": harness.Shm}, func(t *testing.T, provider harness.Setup) {
		run(t, provider, "idle", "forks", "signals", "both_ways one_core=1")
	})
	t.Run("thread scope", func(t *testing.T) { run(t, harness.ThreadScope, "forks", "threads one_core=1 shrink=4") })
	t.Run("own thread", func(t *testing.T) { run(t, harness.Env("WEFT_PROGRESS=thread"), "both_ways one_core=1") })
}

// TCP may tear any write, so NCCL must stay off the protocols that poll inside the data.
func TestKeepsNCCLOffLL(t *testing.T) {
	expectIn(t, harness.Job{Scenario: "environment"}.Run(t), "NCCL_PROTO=simple\n")
	expectIn(t, harness.Job{Scenario: "environment", Setup: harness.Env("NCCL_PROTO=LL128")}.Run(t), "NCCL_PROTO=LL128\n", "WARN")
}

func TestSoak(t *testing.T) {
	setups := map[string]harness.Setup{"rdma": harness.RDMA, "sendrecv, thread scope": harness.SendRecv.With(harness.ThreadScope, harness.Options("seed=2"))}
	each(t, setups, func(t *testing.T, setup harness.Setup) {
		timeout := time.Minute + time.Duration(*cycles)*time.Second
		t.Log(harness.Job{Scenario: fmt.Sprint("soak cycles=", *cycles), Setup: setup, Timeout: timeout}.Run(t))
	})
}
