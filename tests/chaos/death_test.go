package chaos

import (
	"fmt"
	"testing"
	"time"

	"github.com/weft/weft/tests/harness"
)

// reportedWithin bounds the time to report a death that can be proved.
const reportedWithin = time.Second

// The peer timeout is so long that only the kernel's word can end a connection here.
func TestOnlyADeathIsReportedAtOnce(t *testing.T) {
	t.Parallel()
	for _, rails := range []int{1, 2} {
		underBoth(t, fmt.Sprint(rails, " rails"), func(t *testing.T, protocol harness.Setup) {
			c, nodes := startCluster(t, 2, rails, protocol.With(harness.Env("WEFT_PEER_TIMEOUT=10m")))
			survivor, victim, all := nodes[0], nodes[1], []int{0, 1}[:rails]
			busy, unanswered := exchange(survivor, victim), connect(victim, survivor)
			unanswered.receiver.allow(1)
			reset := func() {
				for rail := range rails {
					c.Reset(1, rail)
				}
			}
			cut := func(how harness.Cut) {
				defer c.Cut(how, 1, all...)()
				time.Sleep(1500 * time.Millisecond)
			}
			for _, scare := range []func(){
				reset,
				func() { cut(harness.DropBoth) },
				func() { cut(harness.LinkDown) },
				func() { reset(); pause(1500*time.Millisecond, victim) },
			} {
				scare()
				expectFlowing(t, busy...)
			}
			if unanswered.receiver.failed() {
				t.Fatalf("%s has failed", unanswered)
			}

			victim.kill()
			killed := now()
			for _, e := range []end{busy[0].sender, busy[1].receiver, unanswered.receiver} {
				failure := e.awaitEvent("failed", e.id)
				if took := failure.at - killed; failure.text != fmt.Sprint(ncclRemoteError) || took > reportedWithin+starved(gap{killed, failure.at}, survivor) {
					t.Errorf("connection %d failed with result %s after %v", e.id, failure.text, took)
				}
			}
			awaitWarning(t, nodes[:1], victim.host)
			leave(survivor)
		})
	}
}
