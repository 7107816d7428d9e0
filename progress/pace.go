package progress

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// patience is how many empty turns pass between two offers of the core.
	patience = 128
	// A yield that takes this long has let another thread run.
	contendedYield = 4 * time.Microsecond
)

// pace lets other threads run when a spinner has nothing to do. Spinners in
// other processes cannot be counted, but they show in how long a yield takes:
// while it is slow, every empty turn yields.
func (e *Engine) pace(busy bool) {
	if busy {
		if e.idle.Load() != 0 {
			e.idle.Store(0)
		}
		return
	}
	was := e.mailbox.crowded.Load()
	if e.idle.Add(1)%patience != 0 && was == 0 {
		return
	}
	start := time.Now()
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail on Linux
	switch {
	case time.Since(start) > contendedYield:
		e.mailbox.crowded.Store(crowdedFor)
	case was > 0:
		e.mailbox.crowded.Store(was - 1)
	}
}

// crowdedFor is how many quick yields in a row show that the core is free again.
// The scheduler often hands a contended core straight back.
const crowdedFor = 16
