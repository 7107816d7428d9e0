package progress

import (
	"time"

	"golang.org/x/sys/unix"
)

// A thread that spins with nothing to do should let other threads run. It cannot count the
// spinning threads of other processes, but they show in how long a yield takes. While yields
// are slow the core counts as crowded, and the thread yields after every empty turn.
const (
	// patience is how many empty turns pass between two yields on a core that is not crowded.
	patience = 256
	// looksPerTurn is about how many looks from C at a NIC's queues take as long as one empty turn
	// in Go.
	looksPerTurn = 32
	// A yield that takes this long has let another thread run.
	contendedYield = 4 * time.Microsecond
	// crowdedFor is how many quick yields in a row show that the core is free
	// again. The scheduler often hands a contended core straight back.
	crowdedFor = 16
)

func (e *Engine) crowded() bool { return e.mailbox.crowded.Load() != 0 }

// shouldYield tells whether to yield the core after a turn. It also sets how many empty looks a
// C caller may take before it must enter Go again. The caller holds the turn.
func (e *Engine) shouldYield(busy bool) bool {
	m := e.mailbox
	if m.patience -= e.turnCost; !busy && m.patience > 0 {
		return false
	}
	if m.patience = patience * e.turnCost; e.crowded() {
		m.patience = e.turnCost
	}
	return !busy
}

func yieldCore() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // cannot fail on Linux

func (e *Engine) yield() {
	start := time.Now()
	yieldCore()
	if time.Since(start) > contendedYield {
		e.mailbox.crowded.Store(crowdedFor)
	} else if was := e.mailbox.crowded.Load(); was > 0 {
		e.mailbox.crowded.Store(was - 1)
	}
}
