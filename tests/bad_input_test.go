package tests

import (
	"testing"

	"github.com/weft/weft/tests/harness"
)

func TestBadInput(t *testing.T) {
	run(t, harness.Setup{}, "bad_handles", "bad_devices")
	run(t, harness.Faults(), "refused_registration")
}

// A failed init names its cause and leaves nothing open. Where the setting is
// weft's to read, init works once it is gone; libfabric reads its own only once.
func TestBadSettings(t *testing.T) {
	const system, argument = "code=2", "code=4"
	each(t, map[string]harness.Setup{
		"no such provider":  harness.Env("FI_PROVIDER=nonesuch").With(harness.Options(system, "cause=nonesuch")),
		"no such interface": harness.Env("NCCL_SOCKET_IFNAME=nic7").With(harness.Options(system, "cause=nic7", "unset=NCCL_SOCKET_IFNAME")),
		"no such rail":      harness.Env("WEFT_RAILS=lo,nic7").With(harness.Options(system, "cause=nic7", "unset=WEFT_RAILS")),
		"wrong value":       harness.Env("WEFT_PROTOCOL=udp").With(harness.Options(argument, "cause=sendrecv", "unset=WEFT_PROTOCOL")),
		"printf directives": harness.Env("WEFT_PROGRESS=%s%n%s").With(harness.Options(argument, "cause=%s%n%s", "unset=WEFT_PROGRESS")),
	}, func(t *testing.T, setup harness.Setup) { harness.Job{Scenario: "bad_setting", Setup: setup}.Run(t) })
}

func TestSettingsAreReadAsPeopleTypeThem(t *testing.T) {
	setup := harness.Env("WEFT_PROGRESS= Thread ", "WEFT_PEER_TIMEOUT=", "OFI_NCCL_EAGER_MAX_SIZE=4k", "WEFT_PROGRES=caller")
	expectIn(t, harness.Job{Scenario: "environment", Setup: setup}.Run(t), "WEFT_PROGRES ", "WEFT_PROGRESS?")
}

func TestEndsThatDisagreeOnTheProtocol(t *testing.T) {
	harness.Job{Scenario: "disagreement", RankEnv: map[int][]string{0: harness.RDMA.Env, 1: harness.SendRecv.Env}}.Run(t)
}
