package nccl

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

var matrix = flag.Bool("matrix", false, "run every scenario on every release of NCCL, over TCP and over EFA")

func TestMain(m *testing.M) { harness.Main(m) }

// A trial is a scenario of job/, and what it needs.
type trial struct {
	scenario string
	ranks    int
	since    string // the first release of NCCL that can run it
	env      []string
	warns    string // what one of weft's warnings must say
}

var (
	watch     = []string{"STANDIN_WATCH=1"}
	impatient = []string{"WEFT_PEER_TIMEOUT=3s"}
)

var trials = []trial{
	{scenario: "data", ranks: 3},
	{scenario: "registered", ranks: 2},
	{scenario: "late_receiver", ranks: 2},
	{scenario: "split", ranks: 4},
	{scenario: "cycles", ranks: 2},
	{scenario: "unconnected", ranks: 2},
	{scenario: "listeners", ranks: 2},
	{scenario: "failed_open", ranks: 2},
	{scenario: "leave", ranks: 2},
	{scenario: "leave busy=1", ranks: 3},
	{scenario: "aborts", ranks: 3, env: watch},
	{scenario: "aborts alone=1", ranks: 2, env: watch},
	// 2.22 crashes when it is aborted while it connects, over its own sockets too.
	{scenario: "aborts_while_connecting", ranks: 2, env: watch, since: "2.23"},
	{scenario: "aborts_while_joining", ranks: 2},
	{scenario: "lose_peer", ranks: 3, env: impatient, warns: "peer host2 "},
	{scenario: "lose_peer frozen=1", ranks: 3, env: impatient, warns: "peer host2 "},
	{scenario: "shrink", ranks: 3, since: "2.27"},
	{scenario: "shrink frozen=1", ranks: 3, env: []string{"WEFT_PEER_TIMEOUT=0"}, since: "2.27"},
}

// A network makes what a job needs to run over it.
type network func(*testing.T) harness.Setup

func tcp(*testing.T) harness.Setup { return harness.Setup{} }

func efa(config harness.EFAConfig) network {
	return func(t *testing.T) harness.Setup {
		nics := harness.NewEFA(t, config)
		return nics.Setup().With(nics.Rails())
	}
}

var p5en = efa(harness.EFAConfig{})

// gpuDirect is the strict fabric, which alone has GPU memory that the CPU cannot read.
func gpuDirect(profile string) network {
	return func(*testing.T) harness.Setup {
		return harness.Strict(profile).With(harness.Env("STRICT_GPU=1", "NCCL_NET_GDR_LEVEL=SYS"))
	}
}

func (tr trial) run(t *testing.T, setup harness.Setup) string {
	if tr.scenario == "failed_open" {
		setup = setup.With(harness.Faults())
	}
	output := harness.Job{
		Scenario: tr.scenario,
		Ranks:    tr.ranks,
		Setup:    setup.With(harness.Env(tr.env...)),
		Timeout:  5 * time.Minute,
		At:       map[string]func(*harness.Rank){"doomed": (*harness.Rank).Kill},
	}.Run(t)
	says := func(warning string) bool { return strings.Contains(warning, tr.warns) }
	if tr.warns != "" && !slices.ContainsFunc(Warnings(output), says) {
		t.Errorf("no warning says %q:\n%s", tr.warns, output)
	}
	return output
}

// brief keeps the slice within its time.
var brief = harness.Options("shrink=4", "rounds=2", "stride=5")

// run runs the named trials side by side. The whole matrix runs them at full length.
func run(t *testing.T, release, name string, over network, scenarios ...string) {
	t.Run(release+"/"+name, func(t *testing.T) {
		t.Parallel()
		library := Release(t, release)
		if !*matrix {
			library = library.With(brief)
		}
		for _, scenario := range scenarios {
			tr := trials[slices.IndexFunc(trials, func(tr trial) bool { return tr.scenario == scenario })]
			if release < tr.since {
				continue
			}
			t.Run(scenario, func(t *testing.T) {
				t.Parallel()
				tr.run(t, library.With(over(t)))
			})
		}
	})
}

// The slice has each scenario on the newest release, and on the others those that depend on how they load a plugin.
func TestSlice(t *testing.T) {
	if *matrix {
		t.Skip("TestMatrix covers it")
	}
	run(t, Newest, "tcp", tcp, "split", "unconnected", "listeners", "failed_open", "leave busy=1",
		"aborts_while_connecting", "aborts_while_joining", "shrink frozen=1")
	run(t, Newest, "p5en", p5en, "data", "cycles", "aborts") // TestDemo loses a peer
	for _, release := range Releases(t) {
		if release != Newest {
			run(t, release, "tcp", tcp, "unconnected", "leave")
			run(t, release, "p5en", p5en, "aborts alone=1")
		}
	}
}

func TestMatrix(t *testing.T) {
	if !*matrix {
		t.Skip("make test-nccl runs it")
	}
	var all []string
	for _, tr := range trials {
		all = append(all, tr.scenario)
	}
	for _, release := range Releases(t) {
		run(t, release, "tcp", tcp, all...)
		run(t, release, "p5en", p5en, all...)
	}

	// NCCL cannot tell these from the networks above, so one release will do.
	essentials := []string{"data", "aborts", "lose_peer"}
	run(t, Newest, "p5 with 4 rails", efa(harness.EFAConfig{Model: "p5", NICs: 4}), essentials...)
	run(t, Newest, "p4d on libfabric 1.22", efa(harness.EFAConfig{Model: "p4d", Libfabric: "1.22"}), essentials...)
	run(t, Newest, "tcp on libfabric 2.6", func(t *testing.T) harness.Setup { return harness.Libfabric(t, "2.6") }, essentials...)
	run(t, Newest, "GPUDirect", gpuDirect("cxi"), essentials...)
}

// With GPUDirect, NCCL hands weft the program's own buffers. Before 2.24 it does so only
// for a plugin whose registrations are global.
func TestUserBuffersMoveInPlace(t *testing.T) {
	for _, release := range Releases(t) {
		if release < "2.24" || !*matrix && release != Newest {
			continue
		}
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			setup := Release(t, release).With(gpuDirect("cxi")(t), harness.Env("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=REG"))
			if output := (trial{scenario: "registered", ranks: 2}).run(t, setup); !strings.Contains(output, "NET register userbuff") {
				t.Errorf("NCCL registered no buffer with weft:\n%s", output)
			}
		})
	}
}

// On a made-up host, NCCL finds the NIC beside the GPU.
func TestMadeUpHost(t *testing.T) {
	t.Parallel()
	machines, host := Host{GPUs: 2, NICsPerGPU: 1}.Build(t)
	setup := Release(t, Newest).With(host, harness.Env("NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,GRAPH,NET"))
	output := harness.Job{Scenario: "cycles rounds=1 per_host=2", Ranks: 4, Setup: setup, Machines: machines, Timeout: 5 * time.Minute}.Run(t)
	for _, route := range []string{"[0] [send] via NET/weft/0", "[1] [send] via NET/weft/1"} {
		if !strings.Contains(output, route) {
			t.Errorf("no connection is described as %q:\n%s", route, output)
		}
	}
}

func TestDemo(t *testing.T) {
	t.Parallel()
	steerable := harness.Env("PATH=" + harness.Built("") + ":" + os.Getenv("PATH")) // it runs efa-nic
	setup := Release(t, Newest).With(harness.NewEFA(t, harness.EFAConfig{NICs: 4}).Setup(), steerable)
	if output := (trial{scenario: "demo", ranks: 3, env: impatient}).run(t, setup); !strings.Contains(output, "peer host2 ") {
		t.Errorf("the demo does not name the killed rank:\n%s", output)
	}
}
