package flow

import (
	"encoding/binary"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// A frame's first byte is its kind. Those about a connection go on with the
// number that its sending end gave it. Each is written and read in the file that
// its comment names. Fields have fixed sizes: varints would be a tenth of a small
// message's cost.
const (
	// A connection's sending end sends these.
	helloFrame       = iota + 1 // listener.go: asks for a connection
	aheadFrame                  // send.go: a small message, sent before its offer was seen
	announceFrame               // send.go: a message's tag and length
	withdrawFrame               // cancel.go: takes an announcement back
	needOffersFrame             // send.go: whether small messages are waiting for offers
	fillFrame                   // send.go: a small message, for a buffer that was offered
	sizeFrame                   // pieces.go: a message's length, where its pieces cannot tell it
	askFrame                    // sendrecv.go: asks for a receive to be posted for a piece
	reportFrame                 // round.go: how much of a message was delivered
	senderCloseFrame            // close.go
	attachFrame                 // attach.go: asks about a window
	signalFrame                 // signal.go
	chunksFrame                 // spans.go: small spans of a put or a reply
	endFrame                    // spans.go: there is no more of a put or a reply

	// Its receiving end sends these.
	acceptFrame        // listener.go
	offerFrame         // offer.go: a receive buffer
	rekeyFrame         // round.go: an offered buffer's keys, after a port was replaced
	passedFrame        // landing.go: a message is whole, so its record can go
	receiverCloseFrame // close.go
	windowFrame        // attach.go: a window's size and keys
	revokeFrame        // attach.go: there is no such window, or no longer
	ticketsFrame       // put.go: receive records for the next puts
	spansFrame         // get.go: spans of the next get
	getFrame           // get.go
	recallFrame        // get.go: a get has been cancelled

	// These concern a peer as a whole.
	creditFrame  // credit.go: more bytes may be sent ahead
	roomFrame    // allowance.go: more pieces may be written
	clearFrame   // sendrecv.go: answers the oldest ask on a rail
	pauseFrame   // round.go
	drainedFrame // round.go
	resumeFrame  // round.go
)

const (
	startSize   = 1 + 4
	bufferSize  = startSize + 4 + 4
	aheadSize   = startSize + 4 + 8 + 4
	targetsSize = 1 + transport.MaxRails*16
	// MaxEager is the largest message that fits in a frame.
	MaxEager = wire.MaxFrame - aheadSize
)

var order = binary.LittleEndian

// frame starts a frame about the connection, with room for size more bytes.
func (c *Conn) frame(kind uint8, size int) []byte {
	return order.AppendUint32(append(c.session.peer.Reserve(startSize+size), kind), c.number)
}

// frameFor starts a frame about the buffer that a send is matched with. It writes the offer's
// number beside the ticket, because a frame can be delayed until the same ticket names another
// buffer.
func (c *Conn) frameFor(kind uint8, m *message, size int) []byte {
	return order.AppendUint32(order.AppendUint32(c.frame(kind, bufferSize-startSize+size), m.ticket), m.number)
}

// readBuffer reads what frameFor wrote. It returns nil for a buffer that is gone.
func (s *session) readBuffer(r *wire.Reader) *message {
	conn, m, number := r.Uint32(), s.hub.offered(r.Uint32()), r.Uint32()
	if m == nil || m.conn.session != s || m.conn.number != conn || m.number != number {
		return nil
	}
	return m
}

// Deliver reads one frame and acts on it. Frames for a connection that this end
// has closed may still be on their way, so each handler reads all of its frame first.
func (s *session) Deliver(kind uint8, r *wire.Reader) bool {
	if s.lanes == nil {
		s.makeLanes()
	}
	return int(kind) < len(handlers) && handlers[kind](s, r) && !r.Bad()
}

var handlers = [...]func(*session, *wire.Reader) bool{
	helloFrame: (*session).onHello, acceptFrame: (*session).onAccept,
	senderCloseFrame: (*session).onSenderClose, receiverCloseFrame: (*session).onReceiverClose,
	aheadFrame: (*session).onAhead, announceFrame: (*session).onAnnounce, withdrawFrame: (*session).onWithdraw,
	needOffersFrame: (*session).onNeedOffers, creditFrame: (*session).onCredit,
	offerFrame: (*session).onOffer, fillFrame: (*session).onFill, sizeFrame: (*session).onSize,
	passedFrame: (*session).onPassed, roomFrame: (*session).onRoom,
	askFrame: (*session).onAsk, clearFrame: (*session).onClear,
	pauseFrame: (*session).onPause, reportFrame: (*session).onReport, drainedFrame: (*session).onDrained,
	rekeyFrame: (*session).onRekey, resumeFrame: (*session).onResume,
	attachFrame: (*session).onAttach, windowFrame: (*session).onWindow, revokeFrame: (*session).onRevoke,
	ticketsFrame: (*session).onTickets, signalFrame: (*session).onSignal, chunksFrame: (*session).onChunks, endFrame: (*session).onEnd,
	spansFrame: (*session).onSpans, getFrame: (*session).onGet, recallFrame: (*session).onRecall,
}

// before compares counters that wrap.
func before(a, b uint32) bool { return int32(a-b) < 0 }
