package tests

import (
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestDeviceChoice(t *testing.T) {
	machine := harness.NewMachine(t)
	other := harness.NewMachine(t)
	for subnet, link := range []string{"rail10", "rail2", "docker0", "ib0"} {
		machine.Join(other, link, subnet)
	}
	machine.IP("address add 198.18.100.1/24 dev rail2") // a NIC with two addresses is still one
	device := regexp.MustCompile(`(?m)^device (\S+)`)
	for setting, want := range map[string][]string{
		"FI_PROVIDER=":              {"ib0"},
		"FI_PROVIDER=tcp;ofi_rxm":   {"ib0"},
		"NCCL_SOCKET_IFNAME=rail":   {"rail2", "rail10"},
		"NCCL_SOCKET_IFNAME=^rail":  {"ib0"},
		"NCCL_SOCKET_IFNAME==rail2": {"rail2"},
		"FI_TCP_IFACE=lo":           {"lo"},
		"FI_NET_IFACE=ib0":          {"ib0"},
	} {
		var got []string
		output := harness.Job{Scenario: "properties", Setup: harness.Env(setting), Machines: []*harness.Machine{machine}}.Run(t)
		for _, match := range device.FindAllStringSubmatch(output, -1) {
			got = append(got, match[1])
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s the devices are %v, want %v", setting, got, want)
		}
	}
}

func TestFusedDevices(t *testing.T) {
	versions := map[string]harness.Setup{"v9": harness.Options("abi=9"), "v10": harness.Options("abi=10"), "v11": harness.Options("abi=11"), "v12": {}}
	each(t, versions, func(t *testing.T, version harness.Setup) {
		harness.Job{Scenario: "fuse", Setup: version, Machines: harness.NewPair(t, 2)}.Run(t)
	})
}

// shares runs a job between two machines, and returns the part of rank 0's traffic that each rail carried.
func shares(t *testing.T, job harness.Job, rails int) []float64 {
	job.Machines = harness.NewPair(t, rails)
	sent := make([]float64, rails)
	count := func(sign float64) func(*harness.Rank) {
		return func(r *harness.Rank) {
			for n := 0; r.Number == 0 && n < rails; n++ {
				sent[n] += sign * float64(r.Machine.BytesSent(harness.Rail(n)))
			}
		}
	}
	job.At = map[string]func(*harness.Rank){"connected": count(-1), "moved": count(+1)}
	job.Run(t)
	return sharesOf(sent)
}

// sharesOf turns amounts into parts of their sum.
func sharesOf(sent []float64) []float64 {
	var total float64
	for _, bytes := range sent {
		total += bytes
	}
	for n := range sent {
		sent[n] /= total
	}
	return sent
}

func expectEqualShares(t *testing.T, shares []float64) {
	t.Helper()
	for _, share := range shares {
		if ratio := share * float64(len(shares)); !(ratio > 0.75 && ratio < 1.25) {
			t.Fatalf("the rails' shares are %.2f", shares)
		}
	}
}

func TestEveryRailCarriesItsShare(t *testing.T) {
	for _, rails := range []int{2, 4} {
		ways := map[string]harness.Setup{
			fmt.Sprint(rails, " fused"): harness.Options(fmt.Sprint("fuse=", rails)),
			fmt.Sprint(rails, " named"): harness.Rails(rails),
		}
		each(t, ways, func(t *testing.T, way harness.Setup) {
			each(t, protocols, func(t *testing.T, protocol harness.Setup) {
				for _, scenario := range []string{"bulk", "groups slot=2097152 depth=4"} {
					expectEqualShares(t, shares(t, harness.Job{Scenario: scenario, Setup: way.With(protocol)}, rails))
				}
			})
		})
	}
}

func TestSmallMessagesAreNotSplit(t *testing.T) {
	if got := shares(t, harness.Job{Scenario: "bulk size=32768 messages=1", Setup: harness.Rails(2)}, 2); !(slices.Max(got) > 0.9) {
		t.Errorf("the rails' shares of one small message are %.2f", got)
	}
}

func TestUnequalRailCounts(t *testing.T) {
	for _, counts := range [][2]int{{4, 2}, {2, 4}, {1, 4}, {4, 1}} {
		t.Run(fmt.Sprint(counts[0], " to ", counts[1]), func(t *testing.T) {
			each(t, protocols, func(t *testing.T, protocol harness.Setup) {
				ranks := map[int][]string{0: harness.Rails(counts[0]).Env, 1: harness.Rails(counts[1]).Env}
				got := shares(t, harness.Job{Scenario: "bulk", Setup: protocol, RankEnv: ranks}, 4)
				expectEqualShares(t, got[:min(counts[0], counts[1])])
			})
		})
	}
}

func TestFlushReadsOnEveryRailThatWrote(t *testing.T) {
	each(t, map[string]harness.Setup{"efa": harness.Strict("efa"), "verbs": harness.Strict("verbs")}, func(t *testing.T, profile harness.Setup) {
		harness.Job{Scenario: "flush dmabuf=1", Setup: profile.With(harness.GPU, harness.Rails(2)), Machines: harness.NewPair(t, 2)}.Run(t)
	})
}

// A NIC that has failed cannot even read from itself, as a flush would have it do.
func TestFlushSurvivesAFailedRail(t *testing.T) {
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		setup := harness.Strict("efa").With(harness.GPU, harness.Rails(2), protocol)
		fail := func(r *harness.Rank) { r.Machine.IP("address flush dev %s", harness.Rail(1)) }
		harness.Job{
			Scenario: "flush_after_failure", Setup: setup, Machines: harness.NewPair(t, 2),
			At: map[string]func(*harness.Rank){"received": fail},
		}.Run(t)
	})
}

func TestEssentialsOverRails(t *testing.T) {
	each(t, protocols, func(t *testing.T, protocol harness.Setup) {
		for _, scenario := range slices.Concat(essentials, []string{"abort_in_ring", "abort_sender_midway"}) {
			t.Run(scenario, func(t *testing.T) {
				t.Parallel()
				harness.Job{Scenario: scenario, Setup: harness.Rails(4).With(protocol, brief), Machines: harness.NewPair(t, 4)}.Run(t)
			})
		}
	})
}
