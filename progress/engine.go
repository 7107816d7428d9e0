// Package progress runs a domain: its turn, its mailbox and its thread.
//
// All of a domain's state belongs to whoever holds its turn. The domain's own
// thread takes it to run actor messages and timers, and to move data when
// nobody else does. A caller that is waiting anyway borrows it, and runs the same
// data path without a change of thread: from Go with [Engine.Poll], and from C as
// mailbox.h shows.
package progress

import (
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/config"
	"github.com/weft/weft/internal/flow"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// Worker does a domain's work. Its methods run with the turn held and never wait.
type Worker interface {
	// Submit takes a posted request, and sees to it that it ends once.
	Submit(*flow.Request)
	// Step handles what has completed, and sends what is due. With look it polls
	// first. It tells whether anything happened.
	Step(look bool) bool
	// Outlook ends every turn. due says that there is work which no look would
	// find, and sendsWait that a send could only wait for its offer.
	Outlook() (due, sendsWait bool)
	// Tick runs the timers. wall is the time since the engine started.
	Tick(wall time.Duration)
	// TickInterval is the time from one Tick to the next, or 0 with no timer set.
	TickInterval() time.Duration
	// Arm prepares to block, and appends the descriptors to block on.
	Arm(fds []int) ([]int, transport.Rest)
}

// Config describes an engine.
type Config struct {
	Mode config.Progress
	CPUs []int // for its thread; none: any
	// Software says that the CPU carries the bytes, so that polling and posting cost
	// far more than they do with a NIC.
	Software bool
	// Panicked hears, with the turn held, of each panic in a turn. The worker is not called again.
	Panicked func(error)
}

// Engine is the turn, the mailbox and the thread of one domain.
type Engine struct {
	mailbox     *mailbox
	worker      Worker        // guarded by the turn; nil when there is none, or it has panicked
	unsubmitted *flow.Request // likewise: taken from the mailbox
	turnCost    int32         // of an empty turn, in looks from C
	software    bool
	lends       bool // callers may borrow the turn

	// owners is held by whoever takes the turn for longer than a borrower would, so
	// that those who wait for it can sleep.
	owners     sync.Mutex
	dispatcher *actors.Pinned
	panicked   func(error)
	refusals   atomic.Int32 // of callers that tried to borrow
	quitting   atomic.Bool
	ended      chan struct{}
	waiters    waiters
}

// Start starts a domain's thread.
func Start(c Config) (*Engine, error) {
	m, err := newMailbox()
	if err != nil {
		return nil, err
	}
	m.lend(c.Mode, c.Software)
	e := &Engine{mailbox: m, turnCost: looksPerTurn, software: c.Software, lends: c.Mode != config.ProgressThread,
		panicked: c.Panicked, ended: make(chan struct{})}
	if c.Software {
		e.turnCost = 1
	}
	e.dispatcher = actors.NewPinned(e.Wake)
	go e.run(c.CPUs)
	return e, nil
}

// Dispatcher runs actors on the domain's thread, with the turn held.
func (e *Engine) Dispatcher() *actors.Pinned { return e.dispatcher }

// Mailbox returns the weft_mailbox, which must be pinned while C has it.
func (e *Engine) Mailbox() unsafe.Pointer { return unsafe.Pointer(e.mailbox) }

// SetWorker changes who does the work. The caller holds the turn.
func (e *Engine) SetWorker(w Worker) { e.worker, e.mailbox.due = w, true }

// SetLooker gives C callers the function with which they look for work while there
// is a worker, and its first argument. The caller holds the turn.
func (e *Engine) SetLooker(function, argument unsafe.Pointer) {
	e.mailbox.look, e.mailbox.watch = uintptr(function), uintptr(argument)
}

// Quit ends the thread once the actor messages queued for it have run.
func (e *Engine) Quit() {
	e.quitting.Store(true)
	e.Wake()
}

// Ended is closed when the thread has ended and the mailbox refuses requests.
func (e *Engine) Ended() <-chan struct{} { return e.ended }

// Post hands a request to the domain.
func (e *Engine) Post(r *flow.Request) { e.mailbox.post(r) }

// Wake wakes the domain's thread, if it sleeps.
func (e *Engine) Wake() { e.mailbox.wake() }

// Poll borrows the turn, if it is free, and tells whether anything happened.
func (e *Engine) Poll() (busy bool) {
	m := e.mailbox
	if e.lends && m.called.Load() == 0 {
		m.called.Store(1)
	}
	if !e.lends || m.wanted.Load() != 0 || !m.turn.CompareAndSwap(0, 1) {
		if e.refusals.Add(1)%patience == 0 || e.crowded() {
			e.yield()
		}
		return false
	}
	busy = e.step(false)
	e.giveBack(busy)
	return busy
}

// Borrowed does the work of a turn that a C caller has taken, and gives it back.
func (e *Engine) Borrowed() { e.giveBack(e.step(!e.software)) }

func (e *Engine) giveBack(busy bool) {
	bored := e.bored(busy)
	e.mailbox.turn.Store(0)
	// A parked thread knows neither the timers nor the descriptors of this turn.
	if e.mailbox.sleep.Load() == parked {
		e.Wake()
	}
	if bored {
		e.yield()
	}
}

// Do waits for the turn and runs f with it, after every request posted so far
// has been submitted. It is for control calls too brief to be worth a message.
// It tells whether f ran to its end, which it does not once the worker is gone.
func (e *Engine) Do(f func()) (ran bool) {
	e.takeTurn()
	defer e.endTurn()
	defer e.recoverWorker()
	if e.Drain(); e.worker == nil {
		return false
	}
	f()
	if e.mailbox.due = true; e.mailbox.sleep.Load() == parked && e.worker != nil && e.worker.TickInterval() != 0 {
		e.Wake()
	}
	return true
}

// Drain submits the requests in the mailbox. The caller holds the turn.
func (e *Engine) Drain() bool {
	if e.refuseUnsubmitted(); e.mailbox.empty() { // a panic in an actor's Drain may have left some
		return false
	}
	for e.unsubmitted = e.mailbox.take(0); e.unsubmitted != nil && e.worker != nil; {
		r := e.unsubmitted
		e.unsubmitted = r.Next
		e.worker.Submit(r)
	}
	e.refuseUnsubmitted()
	return true
}

func (e *Engine) refuseUnsubmitted() {
	for r := e.unsubmitted; r != nil; r = e.unsubmitted {
		e.unsubmitted = r.Next
		if waiter := r.End(wire.Stopped); waiter != flow.StatePending {
			e.WakeWaiter(waiter)
		}
	}
}

// takeTurn waits for the turn. A borrower never keeps it for long.
func (e *Engine) takeTurn() {
	if e.tryTurn() {
		return
	}
	m := e.mailbox
	m.wanted.Add(1)
	e.owners.Lock()
	for tries := 0; !m.turn.CompareAndSwap(0, 1); tries++ {
		if tries < patience {
			yieldCore()
		} else {
			time.Sleep(shortestDoze << min(tries-patience, 8))
		}
	}
	m.wanted.Add(-1)
}

func (e *Engine) tryTurn() bool {
	if !e.owners.TryLock() {
		return false
	}
	taken := e.mailbox.turn.CompareAndSwap(0, 1)
	if !taken {
		e.owners.Unlock()
	}
	return taken
}

func (e *Engine) endTurn() {
	e.mailbox.turn.Store(0)
	e.owners.Unlock()
}

// step runs the data path once. With either, it polls only if there was nothing
// to submit, for a caller that is about to look again by itself.
func (e *Engine) step(either bool) (busy bool) {
	defer e.recoverWorker()
	m := e.mailbox
	m.countTurn()
	if busy = e.Drain(); e.worker != nil {
		busy = e.worker.Step(!either || !busy) || busy
	}
	if e.worker != nil { // the step may have failed the domain
		m.due, m.sendsWait = e.worker.Outlook()
		m.due = m.due || m.look == 0
	}
	return busy
}

// recoverWorker keeps a panic from the host, whose thread this may be.
func (e *Engine) recoverWorker() {
	if cause := recover(); cause != nil {
		e.SetWorker(nil)
		e.panicked(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		e.refuseUnsubmitted()
	}
}
