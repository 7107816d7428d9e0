package msg

import (
	"fmt"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// packetDepth is how many packets one connection can have with the provider.
const packetDepth = 32

func (c *conn) sendPacket(packet []byte) error {
	r := c.rail
	// Only sockets inject. On verbs an inject has no completion, so it would take a place in the
	// send queue that is not counted here, and its failure would go unseen.
	if r.owner.traits.Sockets && len(packet) <= r.nic.Traits.InjectSize {
		if err := c.handle.Inject(packet); err != nil {
			return c.refused(err)
		}
		return nil
	}
	b := &r.buffers
	s := &b.small
	if len(packet) > smallPacket {
		s = &b.large
	}
	switch {
	case len(packet) > s.size:
		return fmt.Errorf("a packet of %d bytes is above the limit of %d", len(packet), s.size)
	case len(s.free) == 0, c.inFlight == packetDepth, c.inFlight > 0 && s.scarce():
		return transport.ErrAgain
	}
	op := s.next()
	slot := s.bytes(op)[:len(packet)]
	copy(slot, packet)
	if err := c.handle.Send(op, b.lend(slot)); err != nil {
		return c.refused(err)
	}
	c.takeSlot(s)
	return nil
}

// takeSlot gives the connection the next slot, whose operation has just been posted.
func (c *conn) takeSlot(s *slots) {
	b := &c.rail.buffers
	b.senders[s.next()-b.large.first] = c
	s.take()
	c.inFlight++
}

// sent takes back a packet's slot.
func (r *rail) sent(op int, errno fabric.Errno) {
	b := &r.buffers
	c := b.senders[op-b.large.first]
	if c == nil {
		return
	}
	b.senders[op-b.large.first] = nil
	c.inFlight--
	if b.large.has(op) {
		b.large.give(op)
	} else {
		b.small.give(op)
	}
	if errno != 0 {
		c.fail(broken(errno))
	} else if c.asking {
		c.takeReceipt()
	}
}
