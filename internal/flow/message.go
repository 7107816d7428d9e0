package flow

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// message is what the comments of this package call a record: all that is known of one send,
// receive buffer, put or get, from its post until both ends are done with it. A record is also
// made when the peer is first: for an offer that no send has taken, or for a message that no
// receive has.
type message struct {
	life
	index      uint32 // in Hub.messages
	generation uint32 // counts its offers, so that a stale ticket finds nothing

	// Most messages touch none of the fields below, so those are kept out of life's cache lines.
	holes   []Span                               // the ranges of a send that must be sent again, last first
	targets [transport.MaxRails]transport.Target // where a send's pieces are written, on each rail
	payload []byte                               // the bytes of a message that came ahead of its receive
	report  report                               // what the sender has reported of a receive; see round.go
	sided
}

// sided is the part of a record that only one-sided transfers use.
type sided struct {
	spans   []Span      // what a put or a reply sends
	remote  *remote     // the window that a put goes to
	window  *Window     // the window that a reply reads, or that an incoming put's receives are posted in
	signal  signal      // what an incoming put adds once it has arrived
	stopped *wire.Error // why the transfer is ending early; see stop.go
	stop    *stop
	confirm bool // the request stays pending until the receiver has finished
	packed  bool // its bytes travel in frames
	ended   bool // an end frame has come for it
}

// role says what a record stands for.
type role uint8

const (
	messageRole  role = iota
	attachRole        // a question about a peer's window
	putRole           // a put, at the end that sends it
	incomingRole      // a put, at its target
	getRole           // a get, at the end that asked for it
	replyRole         // a get, at the window's owner, which sends the bytes
)

// life is the part of a record that is cleared whenever it is freed.
type life struct {
	conn    *Conn
	request *Request // nil once the caller has its memory back
	region  *Region
	data    unsafe.Pointer

	older, newer      *message // its neighbours in the list that place names
	tagOlder, tagNext *message // its neighbours among the records with its tag; see tagged
	nextTag           *message // the oldest record of the next tag in the same hash bucket

	size   uint64 // of the receive buffer
	tag    uint64
	length uint64 // of the message, once it is known
	moved  uint64 // bytes delivered, or landed
	cut    uint64 // bytes of a send that have been cut into pieces
	id     uint64 // names the message's announcement; in an unmatched receive, gives the order of posting
	since  time.Duration

	number   uint32 // the offer's serial number on its connection
	ticket   uint32 // travels with each piece, and finds the receiver's record
	position uint32 // where the offer is in the stream of frames, so that a piece can acknowledge it
	pieces   uint32 // how many were posted, or have landed, since the latest round
	total    uint32 // how many pieces make a receive whole; 0: not known yet
	inFlight uint32 // pieces that this end has started, and that have not ended
	op       uint32 // the operation that carries a send's only piece; see receipt.go

	role        role
	place       place
	delivery    delivery
	slot        uint8 // the index of its buffer in the request
	rail        uint8 // the rail of its latest piece
	copyable    bool  // the sender can put it in a frame
	sized       bool  // a frame has told the receiver its length
	touchable   bool  // a piece may read or write its memory
	offered     bool
	guessed     bool // the receiver has posted a receive for it unasked; see sendrecv.go
	whole       bool // the receiver has all of it
	needsFrame  bool // the send is done only once the receiver says that it has finished
	awaitsFrame bool // counted in Hub.awaitsFrames
	logged      bool // it has been logged as slow
	unusual     bool // the fields outside life have been used, so free must clear them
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
	copyOnly           // no piece may be sent to it
	bulkOnly           // the CPU must not write it
)

const (
	// A write carries 32 bits of completion data: the buffer's ticket, which is its record's
	// index and generation, and a count. The last piece of a message has the number of all its
	// pieces there, and the others have 0.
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

// await notes whether a record's next step is the arrival of a frame. While any record's is,
// the domain polls for packets in every turn; see [Hub.Expecting].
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
