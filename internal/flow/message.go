package flow

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// message is the one record of a send or a receive buffer, from its post until
// both ends are done with it. It also stands for the peer's word of one: an
// offer that no send has taken, or a message that no receive has.
type message struct {
	life
	index      uint32 // in Hub.messages
	generation uint32 // counts its offers, so that a stale ticket finds nothing

	// Most messages touch none of the rest, which therefore has cache lines of its own.
	holes   []Span                               // of a send: what has to go again, last first
	targets [transport.MaxRails]transport.Target // of the buffer that a send is matched with
	payload []byte                               // of a message that came ahead of its receive
	report  report                               // of a receive
	sided
}

// sided is the part of a record that only one-sided transfers use.
type sided struct {
	spans   []Span  // of a put or a reply
	remote  *remote // the window that a put goes to
	window  *Window // that a reply reads, or that receives are posted in for an incoming put
	signal  signal  // of an incoming put
	stopped *wire.Error
	stop    *stop
	confirm bool // the sender waits for the receiver's word
	packed  bool // its bytes travel in frames
	ended   bool // an end frame has come for it
}

// role says what a record stands for.
type role uint8

const (
	messageRole  role = iota
	attachRole        // a question about a peer's window
	putRole           // a put, where it leaves
	incomingRole      // and where it lands
	getRole           // a get, where it was asked for
	replyRole         // and where it is answered
)

// life is the part of a record that is cleared whenever it is freed.
type life struct {
	conn    *Conn
	request *Request // nil once the caller has its memory back
	region  *Region
	data    unsafe.Pointer

	older, newer      *message // in its list
	tagOlder, tagNext *message // in the ring of its tag
	nextTag           *message // the oldest of another tag, in the same bucket

	size   uint64 // of the receive buffer
	tag    uint64
	length uint64 // of the message, once it is known
	moved  uint64 // bytes delivered, or landed
	cut    uint64 // bytes of a send that have been cut into pieces
	id     uint64 // of an announcement; for a receive that waits for one, its place in line
	since  time.Duration

	number   uint32 // of the offer, among those of its connection
	ticket   uint32 // by which a piece finds the receive buffer
	position uint32 // of the offer in the stream
	pieces   uint32 // posted, or landed, since the latest round
	total    uint32 // how many make a receive whole; 0: not known yet
	inFlight uint32 // pieces at this end
	op       uint32 // of a send's only piece; see receipt.go

	role        role
	place       place
	delivery    delivery
	slot        uint8 // in its request
	rail        uint8 // of its latest piece
	copyable    bool  // the sender can put it in a frame
	sized       bool  // a frame has told the receiver its length
	touchable   bool  // a piece may touch it
	offered     bool
	guessed     bool // the receiver has posted a receive for it, unasked
	whole       bool // the receiver has all of it
	needsFrame  bool // a frame has its length, or the send waits for the receiver's word
	awaitsFrame bool // counted in Hub.awaitsFrames
	logged      bool // as slow
	unusual     bool // it has had holes, a payload, a report or another role
}

// place says which list holds a record.
type place uint8

const (
	nowhere place = iota
	posted        // Conn.posted
	heard         // Conn.heard
	matched       // Conn.matched
	moving        // session.sends
	leaving       // session.leaving
	queued        // oneSided.queued
)

// delivery is how an offered buffer can be filled.
type delivery uint8

const (
	eitherWay delivery = iota
	copyOnly           // it has not been exposed to pieces
	bulkOnly           // the CPU must not write it
)

// A write's 32 bits of completion data are the buffer's ticket and a count. The
// last piece of a message counts them all, and the others say 0.
const (
	indexBits      = 21
	generationBits = 4
	countBits      = 32 - indexBits - generationBits

	maxRecords = 1 << indexBits
	maxCount   = 1<<countBits - 1
)

func (h *Hub) newMessage(c *Conn) *message {
	m := h.spare
	if m == nil {
		m = &message{index: uint32(len(h.messages))}
		h.messages = append(h.messages, m)
	}
	h.spare, m.conn = m.newer, c
	h.records++
	return m
}

var tooManyRecords = fmt.Sprintf("at most %d messages may be pending in a domain", maxRecords-GroupMax)

// full tells whether a request might need a record that no ticket can name.
func (h *Hub) full() bool { return h.records > maxRecords-GroupMax }

func (h *Hub) free(m *message) {
	if m.unusual {
		if m.payload != nil {
			h.payloads.Put(m.payload)
		}
		if m.stop != nil {
			m.stop.message = nil
		}
		if m.holes = m.holes[:0]; cap(m.holes) > 1 { // a put of one span allocates nothing
			m.holes = nil
		}
		m.payload, m.report, m.sided = nil, report{}, sided{}
	}
	m.life = life{}
	m.newer, h.spare = h.spare, m
	h.records--
}

func (m *message) newTicket() {
	m.generation = (m.generation + 1) % (1 << generationBits)
	m.ticket, m.offered = m.generation<<indexBits|m.index, true
}

// offered returns the receive buffer that has a ticket, or nil.
func (h *Hub) offered(ticket uint32) *message {
	if index := ticket % maxRecords; int(index) < len(h.messages) {
		if m := h.messages[index]; m.offered && m.ticket == ticket {
			return m
		}
	}
	return nil
}

func (m *message) bytes(size uint64) []byte { return unsafe.Slice((*byte)(m.data), size) }

// hasMemory tells whether a record has yet to give back a caller's buffer or a window.
func (m *message) hasMemory() bool {
	return m.request != nil || m.role == replyRole && m.window != nil
}

func (m *message) onDevice() bool { return m.region != nil && m.region.Device }

// await counts a record among those that a frame may move along, or no longer.
func (h *Hub) await(m *message, awaits bool) {
	if awaits == m.awaitsFrame {
		return
	}
	if m.awaitsFrame = awaits; awaits {
		h.awaitsFrames++
	} else {
		h.awaitsFrames--
	}
}
