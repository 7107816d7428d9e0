package nccl

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

// planned runs a job on a made-up host, and returns what NCCL logged of its plans.
func planned(t *testing.T, release string, host Host, job harness.Job) string {
	machines, setup := host.Build(t)
	job.Machines = machines
	job.Setup = Release(t, release).With(setup, job.Setup, harness.Env("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,GRAPH"))
	return job.Run(t)
}

// distinct returns each text that the pattern's group matches, once.
func distinct(pattern, output string) (texts []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(output, -1) {
		texts = append(texts, match[1])
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

// NCCL merges the topologies of a rack's hosts, and would take NICs with one guid for one link.
func TestEveryNICOfARackIsUsed(t *testing.T) {
	t.Parallel()
	rack := harness.Job{Scenario: "plan", Ranks: 4, Setup: harness.Env("STANDIN_RACK=2")}
	output := planned(t, Newest, Host{GPUs: 1, NICsPerGPU: 1}, rack)
	if guids := distinct(`NET/\S+ \(\w+/(\w+)/1/`, output); len(guids) != rack.Ranks {
		t.Errorf("%d hosts have the guids %v", rack.Ranks, guids)
	}
	if entries := distinct(`INFO +\d+ : NET/(\S+) GPU`, output); len(entries) < 2 {
		t.Errorf("every ring enters a rack of two hosts by %v", entries)
	}
}

func TestEachNICIsCountedOnce(t *testing.T) {
	t.Parallel()
	const listed = `- NET/0-(\w+) \(`
	for name, keep := range map[string]harness.Setup{"forgotten": {}, "remembered": harness.Env("NCCL_NET_PLUGIN_REF_COUNT=1")} {
		t.Run("fused, and then "+name, func(t *testing.T) {
			output := planned(t, Newest, Host{GPUs: 1, NICsPerGPU: 2, OneCard: true}, harness.Job{Scenario: "unconnected", Ranks: 2, Setup: keep})
			if devices := distinct(listed, output); !slices.Equal(devices, []string{"2"}) {
				t.Errorf("both communicators should have the one fused device, 2; they have %v", devices)
			}
		})
	}
	t.Run("in groups of one", func(t *testing.T) {
		output := planned(t, "2.26", Host{GPUs: 1, NICsPerGPU: 2}, harness.Job{Scenario: "plan", Ranks: 2})
		if devices := distinct(listed, output); len(devices) != 2 {
			t.Errorf("two NICs are listed as %v", devices)
		}
	})
}

// NCCL takes all the NICs that are on no PCI bus for the ports of one card, and fuses them.
func TestVirtualNICsSurviveFusion(t *testing.T) {
	t.Parallel()
	for _, release := range slices.DeleteFunc(Releases(t), func(release string) bool { return release < "2.24" }) {
		t.Run(release, func(t *testing.T) {
			job := harness.Job{Scenario: "cycles rounds=2", Ranks: 2}
			output := planned(t, release, Host{GPUs: 1, NICsPerGPU: 2, Virtual: true}, job)
			if used := distinct(`via NET/weft/(\d+)`, output); !slices.Contains(used, "2") {
				t.Errorf("the channels should use the fused device, 2; they use %v", used)
			}
		})
	}
}

func TestSumsUseTheProtocolsThatAreSafe(t *testing.T) {
	t.Parallel()
	unpromised := gpuDirect("efa")(t).With(harness.Env("STRICT_LACKS=order-128"))
	for name, c := range map[string]struct {
		product string
		setup   harness.Setup
		ll      bool
	}{
		"p5en":      {"p5en.48xlarge", unpromised, true},
		"p5":        {"p5.48xlarge", unpromised, false},
		"Slingshot": {"", gpuDirect("cxi")(t), true},
	} {
		t.Run(name, func(t *testing.T) {
			job := harness.Job{Scenario: "leave", Ranks: 2, Setup: c.setup.With(harness.Env("STANDIN_TRACE=1"))}
			output := planned(t, Newest, Host{Product: c.product, GPUs: 1, NICsPerGPU: 1}, job)
			if used := distinct(`summed by \w+ with (\w+)`, output); len(used) == 0 || slices.Contains(used, "LL") != c.ll {
				t.Errorf("the sums used %v", used)
			}
		})
	}
}

func TestRefusalKeepsNCCLOffItsSockets(t *testing.T) {
	t.Parallel()
	for _, release := range Releases(t) {
		t.Run(release, func(t *testing.T) {
			setup := Release(t, release).With(harness.Env("NCCL_NET=", "WEFT_PROTOCOL=udp"))
			if release == "2.22" { // it crashes on any failure to connect at the first operation
				setup = setup.With(harness.Env("NCCL_RUNTIME_CONNECT=0"))
			}
			warnings := strings.Join(Warnings(harness.Job{Scenario: "refused", Ranks: 2, Setup: setup}.Run(t)), "\n")
			if !strings.Contains(warnings, `weft did not start: WEFT_PROTOCOL="udp"`) {
				t.Errorf("no warning names the cause:\n%s", warnings)
			}
		})
	}
}

func TestAHostThatWouldCrawlStopsTheJob(t *testing.T) {
	t.Parallel()
	for cause, c := range map[string]struct {
		host  Host
		setup harness.Setup
	}{
		"sysfs shows 1 EFA NIC":             {Host{Unusable: "EFA"}, harness.Env("FI_PROVIDER=")},
		"sysfs shows 1 Slingshot NIC":       {Host{Unusable: "Slingshot"}, harness.Env("FI_PROVIDER=")},
		"p5.48xlarge should have GPUDirect": {Host{Product: "p5.48xlarge"}, gpuDirect("efa")(t).With(harness.Env("STRICT_LACKS=hmem"))},
	} {
		t.Run(cause, func(t *testing.T) {
			c.host.GPUs, c.host.NICsPerGPU = 1, 1
			output := planned(t, Newest, c.host, harness.Job{Scenario: "refused", Ranks: 2, Setup: c.setup.With(harness.Env("NCCL_NET="))})
			if warnings := strings.Join(Warnings(output), "\n"); !strings.Contains(warnings, "weft did not start: "+cause) {
				t.Errorf("no warning names the cause:\n%s", warnings)
			}
		})
	}
}

func TestDeliberateEndsAreQuiet(t *testing.T) {
	t.Parallel()
	for _, scenario := range []string{"abort_together", "leave"} {
		t.Run(scenario, func(t *testing.T) {
			if warnings := Warnings(harness.Job{Scenario: scenario, Ranks: 2, Setup: Release(t, Newest)}.Run(t)); len(warnings) > 0 {
				t.Error(strings.Join(warnings, "\n"))
			}
		})
	}
}
