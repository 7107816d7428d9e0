package flow

import (
	"time"

	"github.com/weft/weft/internal/wire"
)

type connState uint8

const (
	dialing    connState = iota // the sending end waits for accept
	unaccepted                  // the receiving end waits in a listener's backlog
	open
	draining // it has failed, and pieces may still touch its memory
	ended
)

// Conn is one end of a one-way connection. The end that dialled sends.
//
// Messages with one tag meet the receives with that tag in order. Under NCCL the
// receiver offers each buffer as it is posted, and the sender does the matching. On a
// connection that announces, the sender tells of each message and the receiver
// matches, so that a receive can take any tag, see a length first, or be cancelled.
type Conn struct {
	// Changed, if set, is called when the connection has opened, failed or gone
	// quiet. It must not call back into the hub.
	Changed func()

	hub         *Hub
	session     *session
	err         *wire.Error
	id          uint32 // names the connection in requests
	number      uint32 // names it in frames; the sending end chooses it
	state       connState
	outbound    bool
	announces   bool
	needsOffers bool // small sends are waiting for offers, so offers must leave at once
	steady      bool // the latest message came as one piece, so the next is worth a guess

	posted  tagged // this end's sends or receive buffers that are not matched yet
	heard   tagged // the peer's offers or messages that are not matched yet
	matched list   // buffers that are being filled; after a failure, sends too

	sided *oneSided // nil until a window is used

	offers    uint32 // how many offers have been made or received
	lastID    uint32
	pending   int // sends or receive buffers
	transfers int // of those, the one-sided ones
	waiting   int // sends that wait for their offers
	touchable int // records whose memory a piece may read or write
	inFlight  int // pieces
	flushes   int

	listener     uint32
	failedAt     time.Duration
	senderClosed bool // the sender's close has arrived, behind its reports of all that it wrote
}

// ID returns the number by which requests name the connection.
func (c *Conn) ID() uint32 { return c.id }

// Peer returns the other end.
func (c *Conn) Peer() *wire.Peer { return c.session.peer }

// Open tells whether the connection is established and has not failed.
func (c *Conn) Open() bool { return c.state == open }

// Quiet tells whether the connection has failed and all its requests have ended.
func (c *Conn) Quiet() bool { return c.state == ended && c.flushes == 0 }

// Err returns why the connection failed, or nil.
func (c *Conn) Err() *wire.Error { return c.err }

// Release gives up the connection's ID.
func (c *Conn) Release() { c.hub.conns.remove(c.id) }

func (c *Conn) changed() {
	if c.Changed != nil {
		c.Changed()
	}
}

// unlist takes a record out of whichever list holds it.
func (c *Conn) unlist(m *message) {
	switch s := c.session; m.place {
	case posted:
		if c.posted.remove(m); c.outbound && m.request != nil {
			c.waiting--
		}
	case heard:
		if c.heard.remove(m); c.outbound {
			c.hub.offers--
		}
	case matched:
		c.matched.remove(m)
	case moving:
		if s.next == m {
			s.next = m.newer
		}
		s.sends.remove(m)
	case leaving:
		s.leaving.remove(m)
	case queued:
		c.sided.queued.remove(m)
	case nowhere:
	}
}

// match moves a record to the list of those whose message is under way.
func (c *Conn) match(m *message) {
	if m.place != matched {
		c.unlist(m)
		c.matched.push(m)
		m.place = matched
	}
}

// complete frees a record and gives its memory back. The request ends with its last record.
func (c *Conn) complete(m *message, err *wire.Error) {
	c.unlist(m)
	c.session.unmarkTouchable(m)
	c.release(m, err)
	c.hub.free(m)
}

// release gives back the caller's buffer, or the window, that a record still uses.
func (c *Conn) release(m *message, err *wire.Error) {
	if m.request != nil {
		c.giveBack(m, err)
	} else if m.hasMemory() {
		m.window.replies--
		m.window, m.region, m.data = nil, nil, nil
	}
}

// giveBack returns a record's buffer to its caller, and ends the request if that was its last
// buffer. A send's record may outlive this; see settleSend.
func (c *Conn) giveBack(m *message, err *wire.Error) {
	h, r := c.hub, m.request
	h.await(m, false)
	if m.region != nil {
		m.region.unuse()
	}
	m.request, m.region, m.data = nil, nil, nil
	if c.pending--; m.role != messageRole {
		c.transfers--
	}
	if err != nil {
		h.node.Report(err)
		r.failure = err.Kind
	}
	if r.remaining--; r.remaining == 0 {
		c.session.requests--
		h.requests--
		h.end(r, r.failure)
	}
}
