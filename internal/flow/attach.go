package flow

import (
	"fmt"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// Before a peer puts into a window it attaches to it: it names the window's id, and the
// owner answers with the size, the rights and the keys. A revoke frame takes those back.

// remote is what this end knows of a peer's window.
type remote struct {
	id, size uint64
	rights   Rights
	targets  [transport.MaxRails]transport.Target
}

// attach asks the peer about one of its windows.
func (c *Conn) attach(m *message, id uint64) {
	m.tag = id
	c.match(m)
	c.hub.await(m, true)
	c.session.peer.Commit(order.AppendUint64(c.frame(attachFrame, 8), id), wire.Urgent)
}

func (s *session) onAttach(r *wire.Reader) bool {
	c, id := s.inbound.get(r.Uint32()), r.Uint64()
	if c == nil || c.state != open {
		return true
	}
	w := s.hub.windows[id]
	if w == nil || w.in != c || w.closing {
		c.sendRevoke(id)
		return true
	}
	if !w.attached && w.options.Writable {
		c.sided.targets++
		c.offerTickets()
		s.catchUp()
	}
	w.attached = true
	w.describe()
	return true
}

// describe tells the peer the window's size, rights and keys. A window that is only
// read has no use for keys, since its owner answers the gets.
func (w *Window) describe() {
	c, s := w.in, w.in.session
	b := order.AppendUint64(order.AppendUint64(c.frame(windowFrame, 17+s.waySize()), w.id), uint64(w.region.Size))
	b = append(b, byte(w.rights()))
	var err error
	if w.options.Writable && !s.hub.traits.Tagged && w.region.Size > 0 {
		b, err = s.appendTargets(b, w.region, w.data(), w.id)
	} else {
		b = append(b, 0)
	}
	if s.peer.Commit(b, wire.Urgent); err != nil {
		c.abortOver("prepare a window", err)
	}
}

func (s *session) onWindow(r *wire.Reader) bool {
	c, id, size, rights := s.outbound.get(r.Uint32()), r.Uint64(), r.Uint64(), Rights(r.Uint8())
	targets, _, ok := s.readWay(r)
	if c == nil || !ok {
		return ok
	}
	far := c.remote(id)
	asked := c.endAttaches(id, size, rights, nil)
	if far == nil {
		if far = new(remote); c.oneSided().remotes == nil {
			c.sided.remotes = map[uint64]*remote{}
		}
		if !asked && len(c.sided.remotes) >= MaxConns {
			return false
		}
		far.id, far.size, far.rights, c.sided.remotes[id] = id, size, rights, far
		if rights&MayWrite != 0 {
			c.sided.writable++
		}
	}
	setTargets(&far.targets, targets)
	return true
}

func (c *Conn) remote(id uint64) *remote {
	if c.sided == nil {
		return nil
	}
	return c.sided.remotes[id]
}

// endAttaches ends the requests that ask about a window, and tells whether there were any.
func (c *Conn) endAttaches(id, size uint64, rights Rights, err *wire.Error) (found bool) {
	for m := range c.matched.all() {
		if m.role == attachRole && m.tag == id {
			b := &m.request.Buffers[0]
			b.Size, b.Tag, found = size, uint64(rights), true
			c.complete(m, err)
		}
	}
	return found
}

func (c *Conn) sendRevoke(id uint64) {
	c.session.peer.Commit(order.AppendUint64(c.frame(revokeFrame, 8), id), wire.Urgent)
}

func (s *session) onRevoke(r *wire.Reader) bool {
	c, id := s.outbound.get(r.Uint32()), r.Uint64()
	if c == nil {
		return true
	}
	c.endAttaches(id, 0, 0, s.revoked(id))
	far := c.remote(id)
	if far == nil {
		return true
	}
	delete(c.sided.remotes, id)
	for _, puts := range [...]*list{&c.sided.queued, &s.sends} {
		for m := range puts.all() {
			if m.role == putRole && (m.remote == far || m.place == queued && m.request.Transfer.SignalWindow == id) {
				c.stop(m, s.revoked(id))
			}
		}
	}
	if far.rights&MayWrite != 0 {
		if c.sided.writable--; c.sided.writable == 0 {
			c.returnTickets()
		}
	}
	return true
}

func (s *session) revoked(id uint64) *wire.Error {
	return s.peer.Failure(wire.Revoked, fmt.Sprintf("has no window %#x on this connection: it has been closed, or never was", id))
}
