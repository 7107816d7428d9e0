package progress

import (
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/transport"
)

const (
	// nap is how long the thread sleeps while callers turn, and so about how long
	// it takes to notice that they have stopped.
	nap = time.Millisecond
	// Each time that the thread wakes it interrupts a caller, and a timer interrupt can cost tens
	// of microseconds in a VM. After steadyNaps naps in a row, the thread raises its timer slack,
	// so that a nap ends with the kernel's tick, which interrupts the caller anyway.
	steadyNaps  = 4
	steadySlack = 4 * time.Millisecond
	usualSlack  = 50 * time.Microsecond

	// The thread spins this long after its last work before it sleeps: briefly
	// when it stands in for callers, longer when the work is all its own.
	standInSpin   = 50 * time.Microsecond
	dedicatedSpin = 2 * time.Millisecond

	// Where the provider has no descriptor to block on, the thread dozes: it sleeps for an eighth
	// of the time that it has been idle, within these bounds, and then polls.
	shortestDoze = 20 * time.Microsecond
	longestDoze  = 25 * time.Millisecond
	// With no timer running no request is pending, and the thread polls only for what a peer may
	// start. It then dozes for longer, since waking can cost 200 µs in a VM.
	longestIdleDoze = 100 * time.Millisecond

	forever = time.Duration(-1)
)

// thread is the state that only the domain's thread uses.
type thread struct {
	*Engine
	started  time.Time
	lastTick time.Time
	lastBusy time.Time
	naps     int // how many it has taken in a row
	fds      []int
	polled   []unix.PollFd
}

func (e *Engine) run(cpus []int) {
	// The thread is never unlocked. Its affinity and timer slack are changed, so it must end with
	// this goroutine and not go back to Go's pool.
	runtime.LockOSThread()
	adjustThread(cpus)
	debug.SetPanicOnFault(true) // a caller's unreadable buffer fails the domain, not the process
	t := thread{Engine: e, started: time.Now(), lastTick: time.Now()}
	for !e.quitting.Load() || e.dispatcher.Pending() {
		t.serve()
	}
	e.takeTurn()
	e.SetWorker(nil)
	e.refuseUnsubmitted()
	e.unsubmitted, _ = e.mailbox.close() // closing an eventfd loses nothing
	e.refuseUnsubmitted()
	e.endTurn()
	close(e.ended)
}

// adjustThread sets the thread's timer slack and moves it near its NICs. It ignores errors,
// since a container may forbid either.
func adjustThread(cpus []int) {
	setSlack(usualSlack)
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	if kept := narrow(allowed, cpus); kept != allowed {
		_ = unix.SchedSetaffinity(0, &kept)
	}
}

// narrow returns the allowed CPUs that are near the NICs, or all the allowed ones if fewer than
// two are near.
func narrow(allowed unix.CPUSet, near []int) (kept unix.CPUSet) {
	for _, cpu := range near {
		if allowed.IsSet(cpu) {
			kept.Set(cpu)
		}
	}
	if kept.Count() < 2 {
		return allowed
	}
	return kept
}

func setSlack(slack time.Duration) { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) }

// serve takes one turn on the domain's thread, and then sleeps if there is no more work. While
// callers are borrowing the turn, it takes it only for actor messages and timers.
func (t *thread) serve() {
	now := time.Now()
	callersTurn := t.mailbox.called.Swap(0) != 0
	if t.dispatcher.Pending() || now.Sub(t.lastTick) >= shortestTick {
		t.takeTurn()
	} else if callersTurn || !t.tryTurn() { // a caller's one turn can outlast a nap
		t.nap()
		return
	}
	if !callersTurn {
		t.takeOver()
	}
	busy := t.dispatcher.Pending()
	if busy {
		t.dispatcher.Run()
	}
	untilTick := t.tick(now)
	if t.step(false) || busy {
		busy, t.lastBusy = true, now
	}
	idle, rest := now.Sub(t.lastBusy), transport.Continue
	if !callersTurn && idle > t.spin() {
		rest = t.arm()
		if untilTick == forever {
			untilTick = t.tick(now) // the step may have set a timer
		}
		// From here on, a caller that takes the turn wakes the thread afterwards.
		t.mailbox.sleep.Store(parked)
	}
	yields := t.shouldYield(busy)
	t.endTurn()

	switch {
	case callersTurn:
		t.nap()
	case rest == transport.Continue:
		t.mailbox.sleep.Store(awake)
		if yields {
			t.yield()
		}
	case rest == transport.Doze:
		t.sleep(parked, t.fds, doze(idle, untilTick))
	default:
		t.sleep(parked, t.fds, untilTick)
	}
}

func doze(idle, untilTick time.Duration) time.Duration {
	longest := longestDoze
	if untilTick == forever {
		longest = longestIdleDoze
	}
	return min(max(idle/8, shortestDoze), longest)
}

func (t *thread) nap() {
	if t.naps++; t.naps == steadyNaps {
		setSlack(steadySlack)
	}
	t.sleep(napping, nil, nap)
}

// takeOver ends a run of naps, because callers have stopped borrowing the turn.
func (t *thread) takeOver() {
	if t.naps >= steadyNaps {
		setSlack(usualSlack)
	}
	t.naps = 0
}

func (t *thread) spin() time.Duration {
	if t.lends {
		return standInSpin
	}
	return dedicatedSpin
}

// shortestTick is the finest grain of a worker's timers.
const shortestTick = 20 * time.Millisecond

// tick runs the worker's timers if they are due, and returns the time to the next.
func (t *thread) tick(now time.Time) time.Duration {
	defer t.recoverWorker()
	if t.worker == nil || t.worker.TickInterval() == 0 {
		t.lastTick = now
		return forever
	}
	w := t.worker // a tick may fail the domain, which takes the worker away
	if now.Sub(t.lastTick) >= shortestTick {
		w.Tick(now.Sub(t.started))
		t.lastTick = now
	}
	return max(w.TickInterval(), shortestTick) - now.Sub(t.lastTick)
}

// arm collects the descriptors to sleep on, and tells whether they are enough to wake the
// thread.
func (t *thread) arm() (rest transport.Rest) {
	defer t.recoverWorker()
	t.fds = t.fds[:0]
	if t.worker != nil {
		t.fds, rest = t.worker.Arm(t.fds)
	}
	return rest
}

// sleep blocks until the timeout, a wake-up or a readable descriptor.
func (t *thread) sleep(depth uint32, fds []int, timeout time.Duration) {
	defer t.mailbox.sleep.Store(awake)
	if depth == napping {
		t.mailbox.sleep.Store(napping)
	}
	// Whoever added work before seeing the sleep state has not woken the thread.
	if t.dispatcher.Pending() || t.quitting.Load() || t.waiters.handedOver.Swap(false) ||
		depth == parked && !t.mailbox.empty() {
		return
	}
	t.polled = append(t.polled[:0], unix.PollFd{Fd: t.mailbox.wakeFD, Events: unix.POLLIN})
	for _, fd := range fds {
		t.polled = append(t.polled, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	var limit *unix.Timespec
	if timeout != forever {
		spec := unix.NsecToTimespec(int64(timeout))
		limit = &spec
	}
	block(t.polled, limit) // waking early, for any reason, is harmless
	if t.polled[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(int(t.mailbox.wakeFD), count[:])
	}
	if timeout == forever {
		t.lastTick = time.Now() // no timer was running
	}
}
