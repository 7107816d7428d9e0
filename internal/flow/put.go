package flow

import (
	"fmt"
	"time"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/wire"
)

// A put costs the NIC one write for each piece, and no offer of its own. Instead its target
// keeps some receive records that have no buffer, and hands their tickets out in batches. Each
// put takes the next ticket. So the target sees each put arrive, and a round reports puts just
// as it does messages.
//
// At the sender a put goes through put and startPut, and then through pieces.go like a
// message. At the target it lands in landing.go, and ends in arrivedWhole.

// A peer gets few tickets at first, and more while it uses them quickly.
const (
	fewestTickets = 8
	mostTickets   = 256
	// quickUse is the time within which a batch is used up by a peer that needs more.
	quickUse = 2 * wire.BusyTick
)

// ticket is the sender's copy of an offer that waits for a put.
type ticket struct{ ticket, number, position uint32 }

type ticketQueue = queue.Deque[ticket]

// incoming is the target's side of a connection's puts.
type incoming struct {
	puts      queue.Deque[*message] // records in the order of their tickets; each stays until all before it have arrived
	batch     int                   // how many records offerTickets fills that queue up to; 0 once it is empty
	offeredAt time.Duration
	targets   int  // open windows that the peer has attached, and may put to
	broken    bool // the connection ended before a put had arrived, so no later signal may show
}

// offerTickets tops the peer's tickets up once half are used.
func (c *Conn) offerTickets() {
	h, s, in := c.hub, c.session, &c.oneSided().incoming
	if in.puts.Len() > in.batch/2 || in.targets == 0 || c.err != nil {
		return
	}
	if in.batch == 0 {
		h.ticketHolders++
	}
	if now := h.node.Now(); in.batch > 0 && now-in.offeredAt < quickUse {
		in.batch, in.offeredAt = min(2*in.batch, mostTickets), now
	} else {
		in.batch, in.offeredAt = max(in.batch*3/4, fewestTickets), now
	}
	first := in.puts.Len()
	for in.puts.Len() < in.batch {
		if h.full() {
			c.Abort(wire.Fabric, tooManyRecords)
			return
		}
		m := h.newMessage(c)
		m.role, m.unusual, m.size, m.number = incomingRole, true, MaxMessage, c.offers
		c.offers++
		m.newTicket()
		c.match(m)
		h.await(m, true) // a signal's frame may come at any time
		in.puts.Push(m)
		s.markTouchable(m)
	}
	b := order.AppendUint32(c.frame(ticketsFrame, 8+4*(in.batch-first)), s.promise())
	b = order.AppendUint32(b, uint32(in.batch-first))
	for i := first; i < in.batch; i++ {
		b = order.AppendUint32(b, (*in.puts.At(i)).ticket)
	}
	s.peer.Commit(b, wire.Urgent)
	for i := first; i < in.batch; i++ {
		(*in.puts.At(i)).position = s.peer.Position()
	}
}

func (s *session) onTickets(r *wire.Reader) bool {
	c, limit := s.outbound.get(r.Uint32()), r.Uint32()
	tickets := r.Take(4 * uint64(r.Uint32()))
	if s.setLimit(limit); c == nil {
		return true
	}
	sided := c.oneSided()
	if c.state != open || sided.tickets.Len()+len(tickets)/4 > mostTickets {
		return false
	}
	for s.hub.sendsAlone = true; len(tickets) > 0; tickets = tickets[4:] {
		sided.tickets.Push(ticket{order.Uint32(tickets), c.offers, s.peer.Delivered()})
		c.offers++
	}
	c.startQueued()
	return true
}

// returnTickets lets the target free its records, once no window is left to put to.
func (c *Conn) returnTickets() {
	for c.sided.tickets.Len() > 0 {
		unused := c.sided.tickets.Pop()
		c.sendEnd(&message{life: life{ticket: unused.ticket, number: unused.number}})
	}
}

// mayPut tells whether a put can start now. It needs a ticket, and must wait behind a stopped
// put, whose last bytes could otherwise land on top of its own.
func (c *Conn) mayPut() bool {
	return c.sided.tickets.Len() > 0 && c.sided.stopped == 0 && c.err == nil
}

func (c *Conn) startQueued() {
	for queue := &c.sided.queued; queue.first != nil && c.mayPut(); {
		m := queue.first
		c.unlist(m)
		c.hub.await(m, false)
		c.startPut(m)
	}
}

// put starts a put, or queues it behind those that wait.
func (c *Conn) put(m *message, t *Transfer) {
	m.spans = t.spans()
	if err := c.checkPut(m, t); err != nil {
		c.complete(m, err)
		return
	}
	if !c.mayPut() {
		c.sided.queued.push(m)
		m.place = queued
		c.hub.await(m, true)
		return
	}
	c.startPut(m)
}

// checkPut finds a put's window and length, or says what is wrong with it.
func (c *Conn) checkPut(m *message, t *Transfer) *wire.Error {
	s := c.session
	refuse := func(cause string) *wire.Error { return s.peer.Failure(wire.BadArgument, cause) }
	size := uint64(0)
	if t.Window != 0 || t.SignalWindow == 0 {
		switch m.remote = c.remote(t.Window); {
		case m.remote == nil:
			return s.revoked(t.Window)
		case m.remote.rights&MayWrite == 0:
			return refuse(fmt.Sprintf("its window %#x is read-only", t.Window))
		}
		size = m.remote.size
	}
	var err error
	if m.length, err = measure(m.spans, m.request.Buffers[0].Size, size); err != nil {
		return refuse("cannot put: " + err.Error())
	}
	if t.SignalWindow != 0 {
		return c.checkSignal(t)
	}
	return nil
}

func (c *Conn) startPut(m *message) {
	s, t, next := c.session, &m.request.Transfer, c.sided.tickets.Pop()
	m.ticket, m.number, m.position, m.confirm = next.ticket, next.number, next.position, t.Confirm
	if t.SignalWindow != 0 {
		c.sendSignal(m, t)
	}
	s.move(m, m.remote != nil && m.remote.rights&mayCopy != 0)
}

// arrivedWhole ends the target's record of a put that has arrived or has been stopped. The
// put's signal is applied only once every earlier put has ended too.
func (c *Conn) arrivedWhole(m *message) {
	c.unlist(m)
	c.session.unmarkTouchable(m)
	in := &c.sided.incoming
	for in.puts.Len() > 0 && (*in.puts.At(0)).place == nowhere {
		oldest := in.puts.Pop()
		if oldest.stopped == nil && !in.broken {
			c.add(oldest.signal)
		}
		c.hub.await(oldest, false)
		c.hub.free(oldest)
	}
	if c.offerTickets(); in.puts.Len() == 0 {
		in.batch = 0
		c.hub.ticketHolders--
	}
}

// receivesInto tells whether, under sendrecv, a receive for part of a window is posted or about to be.
func (c *Conn) receivesInto(w *Window) bool {
	for i := 0; c.inFlight > 0 && i < c.sided.puts.Len(); i++ {
		if m := *c.sided.puts.At(i); m.window == w && m.inFlight > 0 {
			return true
		}
	}
	return false
}
