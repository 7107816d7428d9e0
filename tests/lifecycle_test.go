package tests

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

var cycles = flag.Int("cycles", 30, "how many lives TestSoak runs")

// lives are the ways to start and end the plugin, beyond the suite's endings.
var lives = []string{
	"ends_by_finalize", "ends_by_unload abi=8", "ends_by_unload", "ends_by_exit abi=6", "ends_by_exit reloaded=1",
	"ends_by_exit retried=1", "calls_during_exit", "reload abi=8", "reload", "domain_owners",
}

func TestLifecycle(t *testing.T) {
	each(t, scopes, func(t *testing.T, scope harness.Setup) {
		run(t, scope, lives...)
		run(t, scope.With(harness.Faults()), "lean_init")
	})
}

func TestEveryCallMayFail(t *testing.T) {
	each(t, map[string]harness.Setup{
		"rdma":         harness.Faults().With(harness.RDMA),
		"sendrecv":     harness.Faults().With(harness.SendRecv),
		"thread scope": harness.Faults().With(harness.ThreadScope),
		"two rails":    harness.Faults().With(harness.Env("WEFT_RAILS=lo,lo")),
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

// Where a write may tear, as on TCP, NCCL must stay off the protocols that poll inside the data.
func TestKeepsNCCLOffLL(t *testing.T) {
	expectIn(t, harness.Job{Scenario: "environment"}.Run(t), "NCCL_PROTO=simple\n")
	expectIn(t, harness.Job{Scenario: "environment", Setup: harness.Env("NCCL_PROTO=LL128")}.Run(t), "NCCL_PROTO=LL128\n", "WARN")
	ordered := harness.Strict("efa").With(harness.GPU)
	expectIn(t, harness.Job{Scenario: "environment", Setup: ordered}.Run(t), "NCCL_PROTO=(unset)\n")
	unordered := ordered.With(harness.Env("STRICT_LACKS=order-128"))
	expectIn(t, harness.Job{Scenario: "environment", Setup: unordered}.Run(t), "NCCL_PROTO=simple\n")
	slingshot := harness.Strict("cxi").With(harness.GPU, harness.Env("FI_CXI_ENABLE_WRITEDATA=1"))
	expectIn(t, harness.Job{Scenario: "environment", Setup: slingshot}.Run(t), "NCCL_PROTO=^LL128\n")
}

func TestSoak(t *testing.T) {
	soak := func(t *testing.T, setup harness.Setup) {
		t.Parallel()
		timeout := time.Minute + time.Duration(*cycles)*time.Second
		output := harness.Job{Scenario: fmt.Sprint("soak cycles=", *cycles), Setup: setup, Timeout: timeout}.Run(t)
		t.Log(strings.Join(regexp.MustCompile(`(?m)^.*resident$`).FindAllString(output, -1), "\n"))
	}
	// libfabric 1.17 loses about 600 bytes for each TCP endpoint and each connection that it accepts.
	t.Run("system libfabric", func(t *testing.T) { soak(t, harness.Options("libfabric_leak=6000")) })
	t.Run("2.6", func(t *testing.T) { soak(t, harness.Libfabric(t, "2.6").With(harness.Options("seed=2"))) })
	t.Run("2.6, sendrecv, thread scope", func(t *testing.T) {
		soak(t, harness.Libfabric(t, "2.6").With(harness.SendRecv, harness.ThreadScope, harness.Options("seed=3")))
	})
}
