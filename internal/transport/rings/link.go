package rings

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weft/weft/internal/transport"
)

// A peer that is out of descriptors closes each ring that it is given, so a link
// may dial only so often. A few dials in a row are needed to see a death at once:
// a dying process can close its rings a moment before its switchboard.
const (
	dialPeriod = 100 * time.Millisecond
	dialBurst  = 4
)

var errPacketLength = fmt.Errorf("a packet in shared memory has 1 to %d bytes", maxPacket)

// A link sends packets to one peer. Its port, in pieces.go, does the rest.
type link struct {
	port
	address  string
	listener transport.LinkEvents // nil once the link is closed

	packets *writer // nil while there is no ring
	trouble error   // why there is none

	periodStart time.Time
	dials       int // since periodStart

	disturbed, refused bool // what the listener has yet to hear
}

func (l *link) Send(packet []byte) error {
	if len(packet) == 0 || len(packet) > maxPacket {
		return errPacketLength
	}
	if l.packets == nil {
		if l.connect(); l.packets == nil {
			return l.trouble
		}
	}
	record := l.packets.Reserve(len(packet))
	if record == nil {
		return transport.ErrAgain
	}
	copy(record, packet)
	l.packets.Commit()
	return nil
}

func (l *link) connect() {
	if now := time.Now(); now.Sub(l.periodStart) >= dialPeriod {
		l.periodStart, l.dials = now, 0
	}
	if l.dials == dialBurst {
		return
	}
	l.dials++
	switch l.packets, l.trouble = l.memory.dial(l.address, packetToken, smallRing); {
	case l.trouble == nil:
		l.packets.hungUp = l.hungUp
	case errors.Is(l.trouble, errRefused):
		l.note(&l.refused)
	case errors.Is(l.trouble, errGone):
		l.note(&l.disturbed)
	}
}

func (l *link) hungUp() {
	l.packets, l.trouble = nil, errGone
	l.note(&l.disturbed)
}

// note keeps news for a later step, as a method that sends must not report.
func (l *link) note(news *bool) {
	if !l.disturbed && !l.refused {
		l.memory.troubled = append(l.memory.troubled, l)
	}
	*news = true
}

// reportTrouble gives the listeners of the first count troubled links their news. A listener may
// send, or close its link, during the call.
func (m *memory) reportTrouble(count int) {
	for _, l := range m.troubled[:count] {
		disturbed, refused := l.disturbed, l.refused
		l.disturbed, l.refused = false, false
		if disturbed && l.listener != nil {
			l.listener.Disturbed()
		}
		switch {
		case l.listener == nil:
		case refused:
			l.listener.Refused(errRefused)
		case l.packets == nil:
			l.connect() // to learn whether the peer is still there
		}
	}
	m.troubled = slices.Delete(m.troubled, 0, count)
}

// Renew has nothing to do, as a ring neither backs off nor wedges.
func (l *link) Renew() {}

func (l *link) Port() transport.Port { return &l.port }

func (l *link) SendTagged(transport.Piece, uint64) error { return errors.ErrUnsupported }
func (l *link) RecvTagged(transport.Piece, uint64) error { return errors.ErrUnsupported }

// Close leaves the packets that were sent for the peer to read.
func (l *link) Close() {
	l.listener = nil
	l.shut()
	if l.packets != nil {
		l.packets.Close()
		l.packets = nil
	}
}
