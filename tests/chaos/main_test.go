// Package chaos tests what weft promises when peers die and links fail. Real
// processes drive the plugin through NCCL's ABI, in network namespaces.
package chaos

import (
	"flag"
	"fmt"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/tests/harness"
)

// The promises.
const (
	peerTimeout  = 10 * time.Second
	longestStall = 2 * time.Second
	shareWithin  = 5 * time.Second

	ncclRemoteError = 6
)

// patience bounds a wait that nothing is promised about. Beyond it, something hangs.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	// These tests mostly sleep, so more of them can run at once than there are cores. With
	// many more, the kernel falls behind with their packets, which looks like an outage.
	_ = flag.Set("test.parallel", fmt.Sprint(min(5*runtime.GOMAXPROCS(0), 28)))
	harness.Main(m)
}

var protocols = map[string]harness.Setup{"rdma": harness.RDMA, "sendrecv": harness.SendRecv}

// underBoth runs a case under each protocol, in parallel with all others.
func underBoth(t *testing.T, name string, test func(*testing.T, harness.Setup)) {
	for protocol, setup := range protocols {
		t.Run(fmt.Sprint(name, ", ", protocol), func(t *testing.T) {
			t.Parallel()
			test(t, setup)
		})
	}
}

// A moment is a reading of the clock that all processes share.
type moment = time.Duration

func now() moment {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // fails only for an unknown clock
	return moment(t.Nano())
}

// holdsWithin polls a condition.
func holdsWithin(limit time.Duration, holds func() bool) bool {
	for deadline := now() + limit; !holds(); time.Sleep(20 * time.Millisecond) {
		if now() > deadline {
			return false
		}
	}
	return true
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if !holdsWithin(patience, holds) {
		t.Fatalf("gave up waiting until %s", what)
	}
}
