package tests

import (
	"slices"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// The EFA profiles are for GPU memory. With host memory, TestEFA runs the real provider.
func TestStrictProfiles(t *testing.T) {
	t.Run("cxi", func(t *testing.T) { run(t, harness.Strict("cxi").With(brief), suite...) })
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		t.Run("cramped", func(t *testing.T) { run(t, harness.Strict("cramped").With(protocol, brief), essentials...) })
	})
}

func TestGPUMemory(t *testing.T) {
	t.Run("efa", func(t *testing.T) { run(t, harness.Strict("efa").With(harness.GPU, brief), suite...) })
	t.Run("cxi", func(t *testing.T) { run(t, harness.Strict("cxi").With(harness.GPU, brief), suite...) })
	t.Run("verbs", func(t *testing.T) { run(t, harness.Strict("verbs").With(harness.GPU, brief), suite...) })
	t.Run("DMA-BUF", func(t *testing.T) {
		dmaBuf := harness.GPU.With(harness.Options("dmabuf=1"), brief)
		each(t, map[string]harness.Setup{"efa-direct": harness.Strict("efa-direct"), "cxi": harness.Strict("cxi"), "verbs": harness.Strict("verbs")}, func(t *testing.T, profile harness.Setup) {
			run(t, profile.With(dmaBuf), slices.Concat(essentials, []string{"flush"})...)
		})
	})
}

// Both stand-ins can claim the order on which NCCL's LL128 depends, and must then keep it.
func TestLinesLandWholeWhereThatIsClaimed(t *testing.T) {
	unattended := harness.Env("WEFT_PROGRESS=thread") // the receiver watches its memory, and does not call
	t.Run("strict", func(t *testing.T) { run(t, harness.Strict("efa").With(harness.GPU, unattended), "lines_land_whole") })
	t.Run("stand-in NIC", func(t *testing.T) {
		efa := harness.NewEFA(t, harness.EFAConfig{Env: []string{"EFA_STANDIN_ORDER_128=1"}})
		efa.Throttle(1000) // so that a write lands in several parts
		run(t, efa.Setup().With(unattended), "lines_land_whole")
	})
}

func TestTheOrderThatNCCLWasToldOfIsKept(t *testing.T) {
	ordered := harness.Strict("efa").With(harness.Env("STRICT_GPU=1", "OFI_NCCL_EAGER_MAX_SIZE=8192"))
	run(t, ordered, "small_messages_are_written", "order_lost_after_start")
	run(t, ordered.With(harness.Env("STRICT_LACKS=order-128")), "small_messages_are_written copied=1")
}

// Pointer types are the bits 1 for host memory, 2 for GPU addresses and 4 for DMA-BUFs.
func TestPropertiesClaimOnlyWhatWorks(t *testing.T) {
	efa := harness.Strict("efa").With(harness.GPU)
	for name, c := range map[string]struct {
		setup harness.Setup
		want  string
	}{
		"tcp":               {harness.Setup{}, "pointers=1 "},
		"tcp with a GPU":    {harness.Faults().With(harness.GPU), "pointers=1 "},
		"efa without a GPU": {harness.Strict("efa"), "pointers=1 "},
		"efa":               {efa, "pointers=7 "},
		"no DMA-BUF":        {efa.With(harness.Env("STRICT_LACKS=dmabuf")), "pointers=3 "},
		"DMA-BUF off":       {efa.With(harness.Env("OFI_NCCL_DISABLE_DMABUF=1")), "pointers=3 "},
		"only DMA-BUF":      {efa.With(harness.Env("STRICT_LACKS=peer-memory")), "pointers=5 "},
		"needs CUDA calls":  {efa.With(harness.Env("STRICT_LACKS=cuda-free-path")), "pointers=1 "},
		"verbs":             {harness.Strict("verbs").With(harness.GPU), "pointers=7 "},
		"cxi":               {harness.Strict("cxi").With(harness.GPU), "pointers=7 "},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectIn(t, harness.Job{Scenario: "properties", Setup: c.setup}.Run(t), c.want)
		})
	}
}
