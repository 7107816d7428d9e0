package flow

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// A flush is NCCL's iflush: it makes received data visible to the GPU. A NIC's read cannot
// overtake its earlier writes on the PCIe bus, so each rail reads one byte of the request's
// last GPU buffer.

// flushTries is how many of a flush's reads may fail, each of which has its port replaced.
const flushTries = 4

// read is one rail's part of a flush, while it waits to be posted.
type read struct {
	message *message
	rail    int
}

func (c *Conn) flush(r *Request, regions []*Region) {
	h, slot := c.hub, 0
	for i, region := range regions {
		if region != nil && region.Device {
			slot = i
		}
	}
	m := h.newMessage(c)
	c.adopt(m, r, slot, regions[slot])
	if r.remaining = 1; !m.onDevice() || !h.config.GPUFlush {
		c.complete(m, nil)
		return
	}
	h.flushes++
	c.flushes++
	for rail := range c.session.lanes {
		m.inFlight++
		h.reads.Push(read{m, rail})
	}
}

func (h *Hub) postReads() {
	for h.reads.Len() > 0 {
		next := *h.reads.At(0)
		s := next.message.conn.session
		posted, err := s.postRead(next)
		if errors.Is(err, transport.ErrAgain) {
			return
		}
		if h.reads.Pop(); !posted {
			s.endRead(next.message, err)
		}
	}
}

func (s *session) postRead(r read) (posted bool, err error) {
	h, l, m := s.hub, &s.lanes[r.rail], r.message
	ops := &h.rails[r.rail].ops
	switch {
	case len(s.lanes) > 1 && (!l.used && !h.rails[r.rail].fetched || l.port.state == lost):
		return false, nil // a failed NIC cannot read, and need not: closing its port ended its writes
	case m.pieces >= flushTries || l.port.state == lost:
		return false, fmt.Errorf("reads on %s keep failing", h.rails[r.rail].name)
	case l.port.state != serving || ops.Len() >= h.traits.Depth:
		return false, transport.ErrAgain
	}
	key, err := m.region.key(r.rail, true)
	if err == nil {
		err = h.transport.ReadBack(r.rail, ops.Next(), targetOf(m.data, key))
	}
	if err == nil {
		ops.Add(piece{session: s, message: m, kind: readPiece})
	}
	return err == nil, err
}

func (s *session) readEnded(rail int, p *piece, err error) {
	if err == nil {
		s.endRead(p.message, nil)
		return
	}
	// The NIC may have failed. The lane takes the duty to read over, and loses it when its port closes.
	if local := &s.hub.rails[rail]; local.fetched && !errors.Is(err, transport.ErrReplaced) {
		local.fetched, s.lanes[rail].used = false, true
	}
	p.message.pieces++
	s.hub.reads.Push(read{p.message, rail})
	if !errors.Is(err, transport.ErrReplaced) && !s.peer.Gone() {
		s.pieceFailed(rail, err)
	}
}

func (s *session) endRead(m *message, err error) {
	c := m.conn
	if err != nil {
		c.Abort(wire.Fabric, "flush GPU memory: "+err.Error())
		s.hub.node.Report(c.err)
		m.request.failure = wire.Fabric
	}
	if m.inFlight--; m.inFlight > 0 {
		return
	}
	c.complete(m, nil)
	s.hub.flushes--
	if c.flushes--; c.Quiet() {
		c.changed()
	}
}
