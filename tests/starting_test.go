package tests

import (
	"regexp"
	"strings"
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestRefusalsStopTheJobWithoutNCCLNet(t *testing.T) {
	wrongValue := harness.Env("WEFT_PROTOCOL=udp").With(harness.Options("code=4", "cause=sendrecv", "unset=WEFT_PROTOCOL"))
	run(t, wrongValue, "refusal_stops_the_job", "refusal_stops_the_job abi=9", "refusal_stops_the_job abi=6")
	run(t, harness.Env("FI_PROVIDER=nonesuch", "NCCL_NET="), "refusal_stops_the_job code=2 cause=nonesuch")
}

func TestGUIDsDifferBetweenHostsOnly(t *testing.T) {
	guid := func(host string) string {
		output := harness.Job{Scenario: "properties", Setup: harness.Env("NCCL_HOSTID=" + host)}.Run(t)
		return regexp.MustCompile(`guid=\w+`).FindString(output)
	}
	if a, again, b := guid("a"), guid("a"), guid("b"); a != again || a == b {
		t.Errorf("two processes of one host have %s and %s, and another host has %s", a, again, b)
	}
}

func TestManyNICs(t *testing.T) {
	machine := harness.NewPair(t, 4)[:1]
	efa := harness.Strict("efa")
	separate := efa.With(harness.Env("NCCL_SOCKET_IFNAME=rail"))

	tried := harness.Job{Scenario: "opens_few_nics", Setup: separate.With(harness.GPU), Machines: machine}.Run(t)
	if first := strings.Count(tried, harness.Rail(0)); first == 0 || first != strings.Count(tried, "tried") {
		t.Errorf("a start should try the first NIC alone:\n%s", tried)
	}
	harness.Job{Scenario: "busy_nic", Setup: separate, Machines: machine}.Run(t)
	harness.Job{
		Scenario: "nic_lost_after_start", Setup: efa.With(harness.Rails(4)), Machines: machine,
		At: map[string]func(*harness.Rank){"started": func(r *harness.Rank) { r.Machine.IP("address flush dev %s", harness.Rail(1)) }},
	}.Run(t)
}
