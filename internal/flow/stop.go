package flow

import (
	"time"

	"github.com/weft/weft/internal/wire"
)

// A put or a get is stopped midway when it is cancelled or its window is closed. Its
// connection lives on. The end that sends the bytes cuts no more pieces, waits for those that
// are in flight, and then tells the receiver how many there were.

// stop is the fence of one stopped transfer.
type stop struct {
	message *message // nil once the record has ended by itself
	at      time.Duration
}

// stop ends a one-sided transfer with an error, as soon as no piece can touch its memory.
func (c *Conn) stop(m *message, err *wire.Error) {
	switch {
	case c.err != nil || m.stop != nil || !m.hasMemory():
	case m.place == queued || m.role == attachRole:
		if m.place == queued && err.Kind != wire.Revoked {
			c.failQueuedSignals(m.newer)
		}
		c.complete(m, err)
	default:
		if m.stopped = err; m.role == getRole {
			c.recall(m)
		}
		m.stop = &stop{m, c.hub.node.Now()}
		c.session.fence(m.stop)
	}
}

// failure returns why a record was stopped, or nil.
func (m *message) failure() *wire.Error {
	if m.role == messageRole { // this spares a plain message the cache line of m.stopped
		return nil
	}
	return m.stopped
}

func (f *stop) since() time.Duration { return f.at }

func (f *stop) drained() bool {
	m := f.message
	return m == nil || m.inFlight == 0 && !f.writable()
}

// writable tells whether the owner's writes can still land in the buffer of a get.
func (f *stop) writable() bool {
	m := f.message
	return m.role == getRole && !m.conn.hub.traits.Tagged && m.conn.session.unsettledInbound() != 0
}

func (f *stop) blockedBy(rail int) bool {
	m := f.message
	if m == nil { // breaking an earlier rail has ended it
		return false
	}
	s := m.conn.session
	return f.writable() && !s.inboundSettled(rail) || s.hasPiece(rail, func(p *piece) bool { return p.message == m })
}

func (f *stop) end() {
	m := f.message
	if m == nil || m.conn.err != nil { // then the connection's fence ends it
		return
	}
	c := m.conn
	if m.role == getRole {
		c.pass(m)
		return
	}
	// The record becomes that of an empty transfer, and stays until the receiver has finished with it.
	if m.length, m.needsFrame = 0, true; m.role == putRole {
		if c.sided.stopped++; m.stopped.Kind != wire.Revoked {
			c.failQueuedSignals(c.sided.queued.first)
		}
	}
	m.rewind()
	c.sendEnd(m)
	c.release(m, m.stopped)
}

// passed ends a send, put or reply that its receiver has finished with.
func (c *Conn) passed(m *message) {
	stopped := m.role == putRole && m.stop != nil && m.request == nil
	if c.complete(m, m.failure()); stopped {
		c.sided.stopped--
		c.startQueued()
	}
}

// cancelOneSided starts to stop a pending request.
func (c *Conn) cancelOneSided(r *Request) {
	for m := range c.requests() {
		if m.request == r {
			c.stop(m, errCancelled)
			return
		}
	}
}
