package tests

import (
	"slices"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// Each profile runs with the protocol that weft chooses for it; efa has both.
func TestStrictProfiles(t *testing.T) {
	t.Run("efa", func(t *testing.T) { run(t, harness.Strict("efa").With(brief), suite...) })
	t.Run("efa sendrecv", func(t *testing.T) { run(t, harness.Strict("efa").With(harness.SendRecv, brief), essentials...) })
	t.Run("cxi", func(t *testing.T) { run(t, harness.Strict("cxi").With(brief), suite...) })
	t.Run("efa-direct", func(t *testing.T) {
		run(t, harness.Strict("efa-direct").With(brief), suite...)
	})
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		t.Run("cramped", func(t *testing.T) { run(t, harness.Strict("cramped").With(protocol, brief), essentials...) })
	})
}

func TestGPUMemory(t *testing.T) {
	all := slices.Concat(suite, []string{"properties"})
	t.Run("efa", func(t *testing.T) { run(t, harness.Strict("efa").With(harness.GPU, brief), all...) })
	t.Run("cxi", func(t *testing.T) { run(t, harness.Strict("cxi").With(harness.GPU, brief), all...) })
	t.Run("DMA-BUF", func(t *testing.T) {
		dmaBuf := harness.GPU.With(harness.Options("dmabuf=1"), brief)
		each(t, map[string]harness.Setup{"efa-direct": harness.Strict("efa-direct"), "cxi": harness.Strict("cxi")}, func(t *testing.T, profile harness.Setup) {
			run(t, profile.With(dmaBuf), slices.Concat(essentials, []string{"properties", "flush"})...)
		})
	})
}
