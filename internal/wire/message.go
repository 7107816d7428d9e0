package wire

import (
	"math/bits"
	"time"
	"unsafe"
)

// Region is registered memory. Only a [Carrier] knows more about it.
type Region interface {
	// OnDevice tells whether the memory is out of the CPU's reach.
	OnDevice() bool
}

// Buffer is a caller's memory, to send from or receive into.
type Buffer struct {
	Data   unsafe.Pointer
	Size   uint64
	Tag    uint64
	Region Region // nil if it is not registered
}

func (b *Buffer) bytes(size uint64) []byte { return unsafe.Slice((*byte)(b.Data), size) }

func (b *Buffer) onDevice() bool { return b.Region != nil && b.Region.OnDevice() }

// Target is where a write to an offered buffer goes on one rail.
type Target struct{ Address, Key uint64 }

// Message is a send, a receive buffer, or the peer's word of one.
type Message struct {
	Buffer
	// Length is the size of the message itself, once Sized.
	Length uint64
	Sized  bool
	// Announced says that a frame carries a send's size. The receiver must not
	// finish without it, or the frame would claim the next buffer.
	Announced bool
	// ID is the number of the receive buffer, once the message has one.
	ID uint32
	// Ticket and Targets are the receiving carrier's, sent with the offer.
	Ticket  uint32
	Targets [MaxRails]Target
	Progress
	// Guess is the length of the piece that a receive has asked for unannounced, while that is in flight.
	Guess uint32

	conn       *Conn
	request    *request // nil for an offer, an arrival or a message sent ahead
	prev, next *Message
	since      time.Duration
	payload    []byte // of an arrival that was sent ahead
	credit     int    // what sending it ahead cost
	delivery   delivery
	index      uint8 // in its group
	copyable   bool  // the sender can put it in a frame
	exposed    bool  // the fabric may touch its memory
	delivered  bool  // the receiver has it
	anyTag     bool  // a peek
	logged     bool  // as slow
	setbacks   setbacks
}

// Progress is how far a carrier has come with a message, in pieces.
type Progress struct {
	Started, Finished uint32
	InFlight          uint32  // operations posted on this end
	Rails             RailSet // on which pieces have landed
}

// Abandoned tells whether the message's connection has failed.
func (m *Message) Abandoned() bool { return m.conn.err != nil }

// request is a send, or a group of receive buffers.
type request struct {
	token     uint32
	remaining int
	failed    bool
	// needsFrame holds the request back until its last frame has been handed to
	// the network, since the caller may never call again.
	needsFrame bool
	nextFree   *request
}

// list is a doubly linked list of messages, oldest first.
type list struct {
	first, last *Message
	len         int
}

func (l *list) push(m *Message) {
	m.prev, m.next = l.last, nil
	if l.last == nil {
		l.first = m
	} else {
		l.last.next = m
	}
	l.last = m
	l.len++
}

func (l *list) remove(m *Message) {
	if m.prev == nil {
		l.first = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		l.last = m.prev
	} else {
		m.next.prev = m.prev
	}
	l.len--
}

func (l *list) withTag(tag uint64) *Message {
	m := l.first
	for m != nil && m.Tag != tag {
		m = m.next
	}
	return m
}

func (l *list) withID(id uint32) *Message {
	m := l.first
	for m != nil && m.ID != id {
		m = m.next
	}
	return m
}

// pools keep the data path from allocating. Past their bounds, what a burst
// needed goes back to the garbage collector.
type pools struct {
	messages     *Message
	messageCount int
	requests     *request
	bytes        [byteClasses][][]byte
}

const (
	keptMessages      = 1 << 14
	keptBytesPerClass = 4 << 20
	smallestClassBits = 6
	byteClasses       = 9 // 64 bytes to MaxPacket
)

func (p *pools) message(c *Conn) *Message {
	m := p.messages
	if m == nil {
		return &Message{conn: c}
	}
	p.messages, m.conn = m.next, c
	p.messageCount--
	return m
}

func (p *pools) freeMessage(m *Message) {
	if m.payload != nil {
		p.freeBytes(m.payload)
	}
	*m = Message{}
	if p.messageCount < keptMessages {
		m.next, p.messages = p.messages, m
		p.messageCount++
	}
}

func (p *pools) request(token uint32, buffers int) *request {
	r := p.requests
	if r == nil {
		r = new(request)
	}
	p.requests = r.nextFree
	*r = request{token: token, remaining: buffers}
	return r
}

func (p *pools) freeRequest(r *request) { r.nextFree, p.requests = p.requests, r }

func byteClass(size int) int { return bits.Len(uint(max(size, 1)-1) >> smallestClassBits) }

// newBytes returns an empty slice with room for size bytes, at most MaxPacket.
func (p *pools) newBytes(size int) []byte {
	class := byteClass(size)
	free := p.bytes[class]
	if len(free) == 0 {
		return make([]byte, 0, 1<<(class+smallestClassBits))
	}
	p.bytes[class] = free[:len(free)-1]
	return free[len(free)-1]
}

func (p *pools) copyOf(b []byte) []byte { return append(p.newBytes(len(b)), b...) }

func (p *pools) freeBytes(b []byte) {
	if class := byteClass(cap(b)); len(p.bytes[class])*cap(b) < keptBytesPerClass {
		p.bytes[class] = append(p.bytes[class], b[:0])
	}
}
