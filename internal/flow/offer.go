package flow

import (
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// offerSize is the fixed part of an offer: tag, size, ticket, limit and delivery.
const offerSize = 8 + 8 + 4 + 4 + 1

// offer tells the sender of a receive buffer, of which pieces may fill room bytes. The sender
// reads the frame in onOffer.
func (c *Conn) offer(m *message, tag, room uint64) {
	h, s := c.hub, c.session
	small := int64(room) <= int64(h.config.EagerMax)
	if room == 0 || small && m.delivery != bulkOnly && (m.region == nil && h.traits.NeedsTargets || m.copyable) {
		m.delivery = copyOnly
	} else {
		s.markTouchable(m) // this may start a round, whose pause frame must precede the offer
	}
	var g guess
	if m.touchable && h.traits.Tagged {
		g = s.makeGuess(m, room)
	}
	m.newTicket()
	m.number = c.offers
	c.offers++

	b := order.AppendUint64(order.AppendUint64(c.frame(offerFrame, offerSize+s.waySize()), tag), m.size)
	b = append(order.AppendUint32(order.AppendUint32(b, m.ticket), s.promise()), byte(m.delivery))
	var err error
	if m.touchable && !h.traits.Tagged {
		b, err = s.appendTargets(b, m.region, m.data, 0)
	} else {
		b = g.append(b)
	}
	// A small message can be sent ahead of its offer, so that offer can wait to share a packet.
	s.peer.Commit(b, wire.Urgency(c.announces || c.needsOffers || s.granted == 0 || !small))
	if m.position = s.peer.Position(); err != nil {
		c.abortOver("prepare a receive buffer", err)
	}
}

// waySize returns the most room that the last part of an offer takes. That part is the way to
// the buffer: an address and a key for each rail, or under sendrecv at most one guess.
func (s *session) waySize() int { return 1 + 16*len(s.lanes) }

func (s *session) readWay(r *wire.Reader) (targets []byte, g guess, ok bool) {
	count := r.Uint8()
	switch {
	case count == 0:
	case s.hub.traits.Tagged:
		g = guess{tag: r.Uint64(), length: r.Uint32(), rail: int(r.Uint8())}
		return nil, g, g.rail < len(s.lanes) && g.length > 0
	default:
		targets = r.Take(16 * uint64(count))
	}
	return targets, g, count <= transport.MaxRails && !r.Bad()
}

// appendTargets appends the address and the key of some memory on each rail. It leaves a rail
// blank while its port is being replaced, since the round that follows brings the new key.
// Where memory has no keys, a window's id stands in for one.
func (s *session) appendTargets(b []byte, region *Region, data unsafe.Pointer, window uint64) (_ []byte, err error) {
	b = append(b, byte(len(s.lanes)))
	traits := &s.hub.traits
	for rail := range s.lanes {
		target := transport.Target{Key: window}
		if s.lanes[rail].port.open() || !traits.KeysFollowPort {
			if key, keyErr := region.key(rail, traits.NeedsTargets); keyErr != nil {
				err = keyErr
			} else if key.Valid {
				target = targetOf(data, key)
			}
		}
		b = order.AppendUint64(order.AppendUint64(b, target.Address), target.Key)
	}
	return b, err
}

func (s *session) onNeedOffers(r *wire.Reader) bool {
	if c, needsOffers := s.inbound.get(r.Uint32()), r.Uint8() != 0; c != nil {
		c.needsOffers = needsOffers
		s.peer.Hurry()
	}
	return true
}
