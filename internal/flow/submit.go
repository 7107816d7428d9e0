package flow

import (
	"fmt"

	"github.com/weft/weft/internal/base/handoff"
	"github.com/weft/weft/internal/wire"
)

// Submit takes a request from the domain's mailbox and starts it. Whatever happens next, the
// request ends exactly once: here if it is wrong, and otherwise in [Conn.giveBack].
func (h *Hub) Submit(r *Request) {
	handoff.Take()
	c := h.conns.get(r.Connection)
	if c == nil {
		h.end(r, wire.Closed)
		return
	}
	h.submitting = r
	var regions [GroupMax]*Region
	if cause := c.refusal(r, &regions); cause != "" {
		// Later messages would meet the wrong buffers, so the connection ends too.
		c.Abort(wire.BadArgument, cause)
		h.node.Report(c.err)
		h.submitting = nil
		h.end(r, wire.BadArgument)
		return
	}
	r.remaining, r.failure = uint8(r.Count), 0
	h.requests++
	c.session.requests++
	if c.err == nil {
		c.session.peer.Activate()
	}
	switch r.Op {
	case Send:
		c.send(r, regions[0])
	case Flush:
		c.flush(r, regions[:r.Count])
	case Attach, Put, Get:
		c.submitOneSided(r, regions[0])
	default:
		// The request may end with its last buffer, and is then the caller's again.
		for slot, region := range regions[:r.Count] {
			m := h.newMessage(c)
			c.adopt(m, r, slot, region)
			m.size = r.Buffers[slot].Size
			c.receive(m)
		}
	}
}

var roles = [...]role{Attach: attachRole, Put: putRole, Get: getRole}

// submitOneSided starts an attach, a put or a get. If its spans or its window are wrong, only
// this request fails: unlike messages, later transfers are not matched by their order.
func (c *Conn) submitOneSided(r *Request, region *Region) {
	m := c.hub.newMessage(c)
	m.role, m.unusual = roles[r.Op], true
	c.transfers++
	switch c.adopt(m, r, 0, region); {
	case c.err != nil:
		c.complete(m, c.err)
	case r.Op == Attach:
		c.attach(m, r.Transfer.Window)
	case r.Op == Put:
		c.put(m, &r.Transfer)
	default:
		c.get(m, &r.Transfer)
	}
}

// adopt ties a record to one of a request's buffers. The record has that memory until
// giveBack.
func (c *Conn) adopt(m *message, r *Request, slot int, region *Region) {
	b := &r.Buffers[slot]
	m.request, m.slot, m.region, m.data, m.tag, m.since = r, uint8(slot), region, b.Data, b.Tag, c.hub.node.Now()
	c.hub.submitting = nil
	c.pending++
	if region != nil {
		region.use(c)
	}
}

// refusal returns what is wrong with a request, if anything, and finds its regions.
func (c *Conn) refusal(r *Request, regions *[GroupMax]*Region) string {
	switch {
	case r.Op > Get || r.Count < 1 || r.Count > GroupMax || r.Count > 1 && r.Op != Recv && r.Op != Flush:
		return fmt.Sprintf("a request cannot have %d buffers", r.Count)
	case c.state == dialing:
		return "the connection is not established yet"
	case c.outbound != r.Op.sends():
		return "a connection carries messages only from the end that dialled to the end that accepted"
	case r.Op == Peek && !c.announces:
		return "only a connection that announces its messages can be peeked at"
	case r.Op >= Attach && c.transfers >= MaxTransfers:
		return fmt.Sprintf("at most %d puts or gets may be pending on a connection", MaxTransfers)
	case r.Op < Attach && r.Op != Flush && c.pending-c.transfers+int(r.Count) > MaxRequests:
		return fmt.Sprintf("at most %d messages may be pending on a connection", MaxRequests)
	case c.hub.full():
		return tooManyRecords
	}
	for i := range r.Count {
		switch b := &r.Buffers[i]; {
		case b.Size == 0:
		case b.Size > MaxMessage:
			return fmt.Sprintf("a buffer of %d bytes is above the limit of %d", b.Size, MaxMessage)
		case b.Data == nil:
			return fmt.Sprintf("a buffer of %d bytes has no address", b.Size)
		case b.Region != 0:
			if regions[i] = c.hub.regions.get(b.Region); !regions[i].covers(b, r.Op) {
				return regions[i].refusal(b, r.Op)
			}
		}
	}
	return ""
}
