package msg

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/fabric"
)

// preparation is the first half of a dial: opening the endpoint.
type preparation struct {
	conn     *conn
	address  string
	options  fabric.ConnOptions
	greeting hello

	handle *fabric.Conn
	err    error
}

func (p *preparation) prepare() {
	p.handle, p.err = p.conn.rail.hub.Prepare([]byte(p.address), p.options)
}

// dial is the second half, which needs the turn.
func (p *preparation) dial() {
	c := p.conn
	switch {
	case p.err != nil:
		c.fail(p.err)
	case c.failure != nil:
		_ = p.handle.Close() // the ledger records a refusal
	default:
		c.handle, c.rail.conns[p.handle] = p.handle, c
		if err := p.handle.Dial([]byte(p.greeting)); err != nil {
			c.fail(err)
		}
	}
}

// maxPreparing bounds the threads that one rail has waiting in the kernel.
const maxPreparing = 16

// preparer opens endpoints on goroutines of its own, for providers where that waits for the peer's
// address to be resolved. On a cut link it takes two seconds, which a turn cannot spare.
type preparer struct {
	finished atomic.Bool // done is not empty
	workers  sync.WaitGroup

	mu          sync.Mutex
	queue, done []preparation
	working     int
}

func (p *preparer) start(next preparation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// On a cut link, dials are given up faster than they can be prepared.
	p.queue = append(slices.DeleteFunc(p.queue, func(q preparation) bool { return q.conn.failure != nil }), next)
	if p.working < maxPreparing {
		p.working++
		p.workers.Go(p.work)
	}
}

func (p *preparer) work() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) > 0 {
		next := p.queue[0]
		p.queue = p.queue[1:]
		p.mu.Unlock()
		next.prepare()
		p.mu.Lock()
		p.done = append(p.done, next)
		p.finished.Store(true)
		next.conn.rail.owner.config.Wake()
	}
	p.working--
}

func (p *preparer) take() []preparation {
	p.mu.Lock()
	defer p.mu.Unlock()
	done := p.done
	p.done = nil
	p.finished.Store(false)
	return done
}

// stop drops what has not begun, waits for the rest, and closes it.
func (p *preparer) stop() (err error) {
	p.mu.Lock()
	p.queue = nil
	p.mu.Unlock()
	p.workers.Wait()
	for _, done := range p.take() {
		if done.handle != nil {
			err = errors.Join(err, done.handle.Close())
		}
	}
	return err
}

func (r *rail) dialPrepared() {
	for _, done := range r.preparer.take() {
		done.dial()
	}
	r.eventsDue = 0
}
