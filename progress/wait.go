package progress

import (
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// waitSpin is how long a goroutine keeps turning after the last sign of life
// before it parks. Parking and waking cost about as much.
const waitSpin = 100 * time.Microsecond

// finishing in Request.waiter means that the request is ending or has ended.
const finishing = math.MaxUint32

// Pending is a posted request and the engine that it was posted to.
type Pending struct {
	Engine  *Engine
	Request *Request
}

// Wait blocks until one of the requests has ended and returns its index, or -1
// once cancel is closed. It turns their engines for a while, and then parks.
// Only one goroutine may wait for a request at a time.
func Wait(cancel <-chan struct{}, requests ...Pending) int {
	for {
		if i, ended := spin(cancel, requests); ended {
			return i
		}
		park(cancel, requests)
	}
}

func firstEnded(requests []Pending) int {
	for i, p := range requests {
		if done, _ := p.Engine.Result(p.Request); done {
			return i
		}
	}
	return -1
}

func spin(cancel <-chan struct{}, requests []Pending) (index int, ended bool) {
	const roundsPerCheck = 32
	var quietSince time.Time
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
		if quietSince.IsZero() {
			quietSince = time.Now()
		} else if time.Since(quietSince) > waitSpin {
			return -1, false
		}
	}
}

func park(cancel <-chan struct{}, requests []Pending) {
	id, woken := nextWaiter(), make(chan struct{}, 1)
	for _, p := range requests {
		p.Engine.waiters.add(id, woken)
		defer p.Engine.waiters.remove(id)
		if !p.Request.waiter.CompareAndSwap(0, id) {
			runtime.Gosched()
			return
		}
		defer p.Request.waiter.CompareAndSwap(id, 0)
	}
	for _, p := range requests {
		p.Engine.HandOver()
	}
	select {
	case <-woken:
	case <-cancel:
	}
}

// HandOver tells the domain's thread that the caller has stopped turning, so
// that it takes over now and not after its nap.
func (e *Engine) HandOver() {
	e.called.Store(false)
	e.waiters.handedOver.Store(true)
	e.wake()
}

var lastWaiter atomic.Uint32

func nextWaiter() uint32 {
	for {
		if id := lastWaiter.Add(1); id != 0 && id != finishing {
			return id
		}
	}
}

// waiters are the parked goroutines of one engine. C memory cannot hold their
// channels, so a request names its waiter by number.
type waiters struct {
	handedOver atomic.Bool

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

func (w *waiters) wake(id uint32) {
	w.mu.Lock()
	defer w.mu.Unlock()
	select {
	case w.channels[id] <- struct{}{}:
	default:
	}
}
