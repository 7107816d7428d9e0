// Package progress runs a domain: its turn, its mailbox and its thread.
//
// The turn is the right to touch a domain's state, and one thread holds it at a time. The
// domain's own thread takes it to run actor messages and timers, and to move data when nobody
// else does. A caller that is waiting anyway borrows it, and runs the same data path without a
// change of thread: from Go with [Engine.Poll], and from C as mailbox.h shows.
//
// Package domain starts an [Engine] and is its [Worker]. The plugin and the Go library post
// requests to it, and package endpoint takes the turn for control calls. Read engine.go first:
// [Engine.Drain] is where a posted request enters package flow. thread.go is the domain's
// thread, and wait.go is how a goroutine waits for a request.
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
	// Step handles what has completed, and sends what is due. If look is set, it first reads the
	// completion queues. It tells whether anything happened.
	Step(look bool) bool
	// Outlook is called at the end of every turn, to tell C callers when to enter Go. due says
	// that there is work which reading the completion queues would not find. sendsWait says that a
	// new send could only wait for its offer, so it can stay in the mailbox for now.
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
	CPUs []int // where the domain's thread should run; empty means anywhere
	// Software says that the CPU carries the bytes, so that polling and posting cost
	// far more than they do with a NIC.
	Software bool
	// Panicked is called, with the turn held, for each panic in a turn. The worker is not called
	// again.
	Panicked func(error)
}

// Engine is the turn, the mailbox and the thread of one domain.
type Engine struct {
	mailbox     *mailbox
	worker      Worker        // guarded by the turn; nil when there is none, or it has panicked
	unsubmitted *flow.Request // guarded by the turn; requests taken from the mailbox that the worker has not seen
	turnCost    int32         // how many looks from C take as long as one empty turn in Go
	software    bool
	lends       bool // callers may borrow the turn

	// owners is locked by a thread that must have the turn, as opposed to one that only borrows it
	// if it is free. Such threads then sleep on the mutex instead of spinning.
	owners     sync.Mutex
	dispatcher *actors.Pinned
	panicked   func(error)
	refusals   atomic.Int32 // how often a caller could not borrow the turn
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

// SetLooker gives C callers the function with which they read the completion queues without
// entering Go, and that function's first argument. One such call is a look. The caller holds
// the turn.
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

// Borrowed does the work of a turn that a C caller has taken, and gives the turn back.
func (e *Engine) Borrowed() { e.giveBack(e.step(!e.software)) }

func (e *Engine) giveBack(busy bool) {
	yields := e.shouldYield(busy)
	e.mailbox.turn.Store(0)
	// This turn may have set timers or added descriptors, which a parked thread is not waiting on.
	if e.mailbox.sleep.Load() == parked {
		e.Wake()
	}
	if yields {
		e.yield()
	}
}

// Do waits for the turn and runs f with it, after every request posted so far has been
// submitted. It is for control calls that are too brief to be worth an actor message. It
// returns false if f panicked, or was not run because the domain has failed or stopped.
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

// Drain passes the requests in the mailbox to the worker, oldest first, and tells whether there
// were any. The caller holds the turn.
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

// refuseUnsubmitted fails the requests that were taken from the mailbox when there is no worker
// left to take them.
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

// step runs the data path once. With submitOrLook it skips the completion queues if it has just
// submitted a request, which suits a C caller that is about to read them itself.
func (e *Engine) step(submitOrLook bool) (busy bool) {
	defer e.recoverWorker()
	m := e.mailbox
	m.countTurn()
	if busy = e.Drain(); e.worker != nil {
		busy = e.worker.Step(!submitOrLook || !busy) || busy
	}
	if e.worker != nil { // the step may have failed the domain
		m.due, m.sendsWait = e.worker.Outlook()
		m.due = m.due || m.look == 0
	}
	return busy
}

// recoverWorker turns a panic into a failure of the domain. The turn may be running on one of
// the host program's threads, which a panic must never reach.
func (e *Engine) recoverWorker() {
	if cause := recover(); cause != nil {
		e.SetWorker(nil)
		e.panicked(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
		e.refuseUnsubmitted()
	}
}
