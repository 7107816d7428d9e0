package progress

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/internal/flow"
)

const (
	// waitSpin is how long a goroutine keeps borrowing turns in which nothing happens before it
	// parks. Parking and waking cost about as much.
	waitSpin = 100 * time.Microsecond
	// The only waiter of a process spins for longer. Otherwise two ranks, once one
	// has parked, would each answer too late for the other, and both keep parking.
	loneSpin = time.Millisecond

	// breathInterval is well within the 10 ms after which Go preempts a goroutine.
	breathInterval = 4 * time.Millisecond
)

// spinners counts the goroutines that have been borrowing turns for a while without their
// request ending.
var spinners atomic.Int32

// Pending is a posted request and the engine that it was posted to.
type Pending struct {
	Engine  *Engine
	Request *flow.Request
}

// Wait blocks until one of the requests has ended and returns its index, or -1
// once cancel is closed. It borrows their engines' turns for a while, and then parks.
// Only one goroutine may wait for a request at a time.
func Wait(cancel <-chan struct{}, requests ...Pending) int {
	requests[0].Engine.breathe()
	for {
		if i, ended := spin(cancel, requests); ended {
			return i
		}
		park(cancel, requests)
	}
}

func firstEnded(requests []Pending) int {
	for i, p := range requests {
		if done, _ := p.Request.Result(); done {
			return i
		}
	}
	return -1
}

func spin(cancel <-chan struct{}, requests []Pending) (index int, ended bool) {
	const roundsPerCheck = 32
	var quietSince time.Time
	counted := false
	defer func() {
		if counted {
			spinners.Add(-1)
		}
	}()
	for round := 1; ; round++ {
		if i := firstEnded(requests); i >= 0 {
			return i, true
		}
		for i, p := range requests {
			if (i == 0 || p.Engine != requests[i-1].Engine) && p.Engine.Poll() {
				quietSince = time.Time{}
			}
		}
		if round%roundsPerCheck != 0 {
			continue
		}
		select {
		case <-cancel:
			return firstEnded(requests), true
		default:
		}
		if !counted {
			counted = true
			spinners.Add(1)
		}
		if quietSince.IsZero() {
			quietSince = time.Now()
		} else if quiet := time.Since(quietSince); quiet > loneSpin || quiet > waitSpin && spinners.Load() > 1 {
			return -1, false
		}
		requests[0].Engine.breathe()
	}
}

var epoch = time.Now()

// breathe calls the Go scheduler every few milliseconds. A goroutine that never does is
// preempted instead, which costs a signal and a burst of work by Go's monitor thread.
func (e *Engine) breathe() {
	const turnsPerLook = 64
	w, turns := &e.waiters, atomic.LoadUint32(&e.mailbox.turns)
	if turns-w.lookedAt.Load() < turnsPerLook {
		return
	}
	w.lookedAt.Store(turns)
	now := time.Since(epoch)
	if now-time.Duration(w.breathedAt.Load()) > breathInterval {
		w.breathedAt.Store(int64(now))
		runtime.Gosched()
	}
}

func park(cancel <-chan struct{}, requests []Pending) {
	id, woken := lastWaiter.Add(1)|flow.WaiterBit, make(chan struct{}, 1)
	for _, p := range requests {
		p.Engine.waiters.add(id, woken)
		defer p.Engine.waiters.remove(id)
		if !p.Request.Park(id) {
			return
		}
		defer p.Request.Unpark(id)
	}
	for _, p := range requests {
		p.Engine.HandOver()
	}
	select {
	case <-woken:
	case <-cancel:
	}
}

// HandOver tells the domain's thread that the caller has stopped borrowing turns, so that the
// thread takes over now and not after its nap.
func (e *Engine) HandOver() {
	e.mailbox.called.Store(0)
	e.waiters.handedOver.Store(true)
	e.Wake()
}

var lastWaiter atomic.Uint32

// waiters are the parked goroutines of one engine. C memory cannot hold their
// channels, so a request names its waiter by number.
type waiters struct {
	handedOver atomic.Bool
	lookedAt   atomic.Uint32 // the turn in which breathe last read the clock
	breathedAt atomic.Int64  // when breathe last called the scheduler, counted from epoch

	mu       sync.Mutex
	channels map[uint32]chan<- struct{}
}

func (w *waiters) add(id uint32, woken chan<- struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.channels == nil {
		w.channels = make(map[uint32]chan<- struct{})
	}
	w.channels[id] = woken
}

func (w *waiters) remove(id uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.channels, id)
}

// WakeWaiter wakes the goroutine that a request's End has named.
func (e *Engine) WakeWaiter(id uint32) {
	w := &e.waiters
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case w.channels[id] <- struct{}{}:
	default:
	}
}
