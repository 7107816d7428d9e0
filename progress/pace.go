package progress

import (
	"time"

	"golang.org/x/sys/unix"
)

// A spinner with nothing to do lets other threads run. Spinners in other
// processes cannot be counted, but they show in how long a yield takes: while
// that is slow the core is crowded, and every empty turn yields.
const (
	// patience is how many empty turns pass between two offers of the core.
	patience = 256
	// A look from C at a NIC's queues takes about this much less time than an empty turn.
	looksPerTurn = 32
	// A yield that takes this long has let another thread run.
	contendedYield = 4 * time.Microsecond
	// crowdedFor is how many quick yields in a row show that the core is free
	// again. The scheduler often hands a contended core straight back.
	crowdedFor = 16
)

func (e *Engine) crowded() bool { return e.mailbox.crowded.Load() != 0 }

// bored tells whether to yield after a turn, and says how many empty looks a C
// caller takes before its next. The caller holds the turn.
func (e *Engine) bored(busy bool) bool {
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
