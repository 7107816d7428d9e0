package actors

import (
	"math"
	"sync"
	"sync/atomic"
)

// Pinned is a dispatcher with no goroutine of its own: its actors run on
// whichever goroutine calls Run, and only then. Keep calling Run until the
// last of them is done.
//
// An actor keeps the goroutine until its mailbox is empty, so it must neither
// poll by messaging itself nor wait for another actor.
type Pinned struct {
	wake    func()
	pending atomic.Bool

	mu    sync.Mutex
	queue []func()

	spare []func() // the queue's next backing array; only Run touches it
}

// NewPinned returns a dispatcher that calls wake, from any goroutine, after it
// has queued work. wake must not block.
func NewPinned(wake func()) *Pinned { return &Pinned{wake: wake} }

// Schedule queues an actor's mailbox. It is for protoactor.
func (p *Pinned) Schedule(mailbox func()) {
	p.mu.Lock()
	p.queue = append(p.queue, mailbox)
	p.pending.Store(true)
	p.mu.Unlock()
	p.wake()
}

// Throughput tells protoactor never to yield the goroutine.
func (*Pinned) Throughput() int { return math.MaxInt }

// Pending reports whether Run has work, with one atomic load.
func (p *Pinned) Pending() bool { return p.pending.Load() }

// Run runs the actors that were queued when it was called; those that they
// wake are left for the next call. One goroutine at a time may call it.
func (p *Pinned) Run() {
	if !p.Pending() {
		return
	}
	p.mu.Lock()
	batch := p.queue
	p.queue = p.spare
	p.pending.Store(false)
	p.mu.Unlock()
	for _, mailbox := range batch {
		mailbox()
	}
	clear(batch)
	p.spare = batch[:0]
}
