// Package progress runs a domain: its turn, its mailbox and its thread.
//
// All of a domain's state belongs to whoever holds its turn. The domain's own
// thread takes it to run actor messages and timers, and to move data when
// nobody else does. A caller that is waiting anyway borrows it with
// [Engine.Poll] and runs the same data path without a change of thread.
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
	"github.com/weft/weft/internal/wire"
)

// Worker does a domain's work. Its methods run with the turn held and never wait.
type Worker interface {
	// Submit takes a posted request, and sees to it that Finish is called once.
	Submit(*Request)
	// Step polls once and sends what is due. It tells whether anything happened.
	Step() bool
	// Tick runs the timers.
	Tick(elapsed time.Duration)
	// TickInterval is the time from one Tick to the next, or 0 with no timer set.
	TickInterval() time.Duration
	// Arm prepares to block, and appends the descriptors to block on.
	Arm(fds []int) ([]int, Rest)
	// Panicked reports a panic in another method. Nothing is called after it.
	Panicked(error)
}

// Rest says how a worker can wait for more work.
type Rest uint8

const (
	// Block means that a descriptor becomes readable when there is work.
	Block Rest = iota
	// Doze means that some work shows only when it is polled for.
	Doze
	// Continue means that there is work already.
	Continue
)

// Engine is the turn, the mailbox and the thread of one domain.
type Engine struct {
	mailbox    *mailbox
	dispatcher *actors.Pinned
	lends      bool // callers may borrow the turn

	turn   sync.Mutex
	worker Worker // guarded by turn; nil when there is none, or it has panicked
	idle   int    // guarded by turn: turns in a row in which nothing happened

	wanted   atomic.Int32 // threads waiting for the turn; borrowers give way
	called   atomic.Bool  // a caller has tried to borrow since the thread last looked
	refusals atomic.Int32 // of callers that tried
	quitting atomic.Bool
	ended    chan struct{}
	waiters  waiters
	handOffs handOffs
}

// Start starts a domain's thread, on the given CPUs if there are any.
func Start(mode config.Progress, cpus []int) (*Engine, error) {
	m, err := newMailbox(mode)
	if err != nil {
		return nil, err
	}
	e := &Engine{mailbox: m, lends: mode != config.ProgressThread, ended: make(chan struct{})}
	e.dispatcher = actors.NewPinned(e.wake)
	go e.run(cpus)
	return e, nil
}

// Dispatcher runs actors on the domain's thread, with the turn held.
func (e *Engine) Dispatcher() *actors.Pinned { return e.dispatcher }

// Mailbox returns the weft_mailbox, which must be pinned while C has it.
func (e *Engine) Mailbox() unsafe.Pointer { return unsafe.Pointer(e.mailbox) }

// SetWorker changes who does the work. The caller holds the turn.
func (e *Engine) SetWorker(w Worker) { e.worker = w }

// Quit ends the thread once the actor messages queued for it have run.
func (e *Engine) Quit() {
	e.quitting.Store(true)
	e.wake()
}

// Ended is closed when the thread has ended and the mailbox refuses requests.
func (e *Engine) Ended() <-chan struct{} { return e.ended }

// Post hands a request to the domain.
func (e *Engine) Post(r *Request) {
	e.handOffs.release()
	e.mailbox.post(r)
}

// Finish ends a request, which its caller may reuse at once. A kind of 0 is
// success. The caller holds the turn.
func (e *Engine) Finish(r *Request, failure wire.Kind) {
	e.handOffs.release()
	if waiter := r.state.Swap(stateDone + uint32(failure)); waiter != statePending {
		e.waiters.wake(waiter)
	}
}

// Result tells whether a request has ended and, if it failed, how.
func (e *Engine) Result(r *Request) (done bool, failure wire.Kind) {
	state := r.state.Load()
	if state == statePending || state&waiterBit != 0 {
		return false, 0
	}
	e.handOffs.acquire()
	return true, wire.Kind(state - stateDone)
}

// Entering Go costs more than a poll, so a caller that finds nothing looks again.
const looksPerCall = 4

// Poll borrows the turn, if it is free, and tells whether anything happened.
func (e *Engine) Poll() (busy bool) {
	if e.lends && !e.called.Load() {
		e.called.Store(true)
	}
	if !e.lends || e.wanted.Load() != 0 || !e.turn.TryLock() {
		if e.refusals.Add(1)%patience == 0 || e.crowded() {
			e.yield()
		}
		return false
	}
	busy = e.step(looksPerCall)
	bored := e.bored(busy)
	e.turn.Unlock()
	// A parked thread knows neither the timers nor the descriptors of this turn.
	if e.mailbox.sleep.Load() == parked {
		e.wake()
	}
	if bored {
		e.yield()
	}
	return busy
}

// Do waits for the turn and runs f with it, after every request posted so far
// has been submitted. It is for control calls too brief to be worth a message.
// It tells whether f ran to its end, which it does not once the worker is gone.
func (e *Engine) Do(f func()) (ran bool) {
	e.takeTurn()
	defer e.turn.Unlock()
	defer e.recoverWorker()
	e.Drain()
	if e.worker == nil {
		return false
	}
	f()
	if e.mailbox.sleep.Load() == parked && e.worker.TickInterval() != 0 {
		e.wake()
	}
	return true
}

// Drain submits the requests in the mailbox. The caller holds the turn.
func (e *Engine) Drain() bool {
	if e.mailbox.empty() {
		return false
	}
	r := e.mailbox.take(0)
	e.handOffs.acquire()
	// Should Submit panic, the requests behind it must still end.
	defer func() { e.refuse(r) }()
	for r != nil && e.worker != nil {
		submitted := r
		r = r.next
		e.worker.Submit(submitted)
	}
	return true
}

func (e *Engine) refuse(r *Request) {
	for r != nil {
		refused := r
		r = r.next
		e.Finish(refused, wire.Stopped)
	}
}

func (e *Engine) wake() { e.mailbox.wake() }

func (e *Engine) takeTurn() {
	if e.turn.TryLock() {
		return
	}
	e.wanted.Add(1)
	e.turn.Lock()
	e.wanted.Add(-1)
}

// step runs the data path until something happens, up to looks times.
func (e *Engine) step(looks int) (busy bool) {
	defer e.recoverWorker()
	for {
		busy = e.Drain()
		if e.worker != nil && e.worker.Step() {
			busy = true
		}
		e.mailbox.countTurn()
		if looks--; busy || looks == 0 || e.crowded() {
			return busy
		}
	}
}

// recoverWorker keeps a panic from the host, whose thread this may be.
func (e *Engine) recoverWorker() {
	if cause := recover(); cause != nil && e.worker != nil {
		broken := e.worker
		e.worker = nil
		broken.Panicked(fmt.Errorf("panic: %v\n%s", cause, debug.Stack()))
	}
}
