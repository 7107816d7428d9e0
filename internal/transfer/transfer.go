// Package transfer moves bulk data, straight into the receiver's buffer and
// striped over the rails. It has the two protocols, which differ in nothing else:
//
//   - [RDMA]: the receiver offers its buffer, and the sender writes into it.
//   - [SendRecv]: the sender announces the size, and the receiver posts a tagged
//     receive for each piece and then asks for it. It may guess the size instead.
//
// Like package wire, it does no I/O itself and belongs to a domain's turn.
package transfer

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

// The names of the protocols.
const (
	RDMA     = "rdma"
	SendRecv = "sendrecv"
)

// Piece is one operation's share of a message.
type Piece struct {
	Op     uint32 // below Config.Depth; comes back in Completed
	Data   unsafe.Pointer
	Length uint32
	Region wire.Region // nil if the memory is not registered
}

// Network is the data endpoints. A posting method returns [wire.ErrAgain] if it
// may work later. No method may call back into the mover.
type Network interface {
	// Target returns where a peer must write to reach some memory. The region may be nil.
	Target(rail int, region wire.Region, data unsafe.Pointer) (wire.Target, error)
	Write(rail int, to *wire.Route, piece Piece, target wire.Target, data uint64) error
	SendTagged(rail int, to *wire.Route, piece Piece, tag uint64) error
	RecvTagged(rail int, piece Piece, tag uint64) error
}

// Config describes the data endpoints.
type Config struct {
	Network  Network
	Protocol string
	Rails    int
	Depth    int  // operations that one endpoint may have posted
	WideData bool // a write carries 8 bytes of completion data, not 4
	TagBits  int
	// MakeRoom, if set, is told how many writes may land on a rail once a new offer has gone out.
	MakeRoom func(writes int) error
}

// Traffic counts the pieces that have crossed one rail.
type Traffic struct {
	BytesSent, BytesReceived   uint64
	PiecesSent, PiecesReceived uint64
}

// Mover moves the bulk data of one domain.
type Mover struct {
	Traffic []Traffic // by rail
	// Strays counts writes that landed for no offered buffer.
	Strays uint64

	config  Config
	ops     []queue.Table[operation] // by rail
	tickets queue.Table[exposure]
	lastTag uint64
	invited int // the most writes that the offered buffers can take
	exposed int // receives into which a peer may write, and operations in flight
}

// operation is a posted piece.
type operation struct {
	lanes   *lanes
	message *wire.Message // nil for an empty piece
	length  uint32
	inbound bool
	guess   bool
}

// New returns a mover with nothing in flight.
func New(config Config) *Mover {
	return &Mover{
		config:  config,
		Traffic: make([]Traffic, config.Rails),
		ops:     make([]queue.Table[operation], config.Rails),
	}
}

// NewCarrier returns what moves one peer's data.
func (t *Mover) NewCarrier(peer *wire.Peer) wire.Carrier {
	if t.config.Protocol == SendRecv {
		p := &puller{lanes: lanes{mover: t, peer: peer}}
		p.ended = p.pieceEnded
		return p
	}
	w := &writer{lanes: lanes{mover: t, peer: peer}}
	w.ended = w.pieceEnded
	return w
}

// Expecting tells whether any data endpoint can have news.
func (t *Mover) Expecting() bool { return t.exposed > 0 }

// Completed reports that an operation has ended, having moved length bytes.
func (t *Mover) Completed(rail int, op uint32, length int, err error) {
	if t.ops[rail].Get(op).lanes == nil {
		t.Strays++
		return
	}
	o := t.retire(rail, op)
	if err == nil && o.inbound && length != int(o.length) {
		err = errVoid
	}
	if traffic := &t.Traffic[rail]; err == nil && o.inbound {
		traffic.BytesReceived += uint64(o.length)
		traffic.PiecesReceived++
	} else if err == nil {
		traffic.BytesSent += uint64(o.length)
		traffic.PiecesSent++
	}
	if err != nil && !errors.Is(err, errVoid) {
		o.lanes.peer.Broken(rail, o.message, err)
	}
	o.lanes.ended(o, err == nil)
}

// errVoid marks a piece that came empty, because its sender has given it up.
var errVoid = errors.New("the piece is void")

func (t *Mover) retire(rail int, op uint32) operation {
	o := t.ops[rail].Take(op)
	t.exposed--
	l := o.lanes
	if o.inbound {
		l.receiving[rail].remove(o.length)
	} else {
		l.sending[rail].remove(o.length)
	}
	if o.guess {
		l.guessing[rail]--
	}
	l.activity++
	if o.message != nil {
		o.message.InFlight--
	}
	l.peer.Wake()
	return o
}

// lanes is what both protocols keep for one peer.
type lanes struct {
	mover              *Mover
	peer               *wire.Peer
	ended              func(o operation, arrived bool)
	sending, receiving [wire.MaxRails]load
	guessing           [wire.MaxRails]uint32 // of the pieces in receiving
	refusing           wire.RailSet          // in the latest pump
	crowded            bool                  // likewise: an endpoint had no room for more operations
	activity           uint32
}

// load is what one peer has in flight on one rail, in one direction.
type load struct{ pieces, bytes uint32 }

// The window is enough to fill a 400 Gbit/s link for a round trip, and little
// enough to drain quickly when a round asks for it.
const (
	windowBytes  = 8 << 20
	windowPieces = 64
)

func (l *load) full() bool           { return l.bytes >= windowBytes || l.pieces >= windowPieces }
func (l *load) add(length uint32)    { l.pieces, l.bytes = l.pieces+1, l.bytes+length }
func (l *load) remove(length uint32) { l.pieces, l.bytes = l.pieces-1, l.bytes-length }

// post posts a piece of m at an offset through call, and tells whether it could.
// If not, it was refused for now, or a round has been started.
func (l *lanes) post(rail int, o operation, offset uint64, call func(Piece) error) bool {
	t := l.mover
	if t.ops[rail].Len() >= l.room(rail, o.inbound) {
		l.crowded = true
		return false
	}
	o.lanes = l
	piece := Piece{Op: t.ops[rail].Add(o), Length: o.length}
	if m := o.message; m != nil {
		piece.Data, piece.Region = unsafe.Add(m.Data, offset), m.Region
	}
	if err := call(piece); err != nil {
		t.ops[rail].Take(piece.Op)
		if errors.Is(err, wire.ErrAgain) {
			l.refusing = l.refusing.With(rail)
		} else {
			l.peer.Broken(rail, o.message, err)
		}
		return false
	}
	t.exposed++
	if o.guess {
		l.guessing[rail]++
	}
	if o.inbound {
		l.receiving[rail].add(o.length)
	} else {
		l.sending[rail].add(o.length)
	}
	if o.message != nil {
		o.message.InFlight++
	}
	return true
}

// room returns how far this peer may fill a rail's queue. Receives leave room for
// sends, or two ends could each wait for the other's. The last places are for a
// peer's first piece, since a dead peer does not give its places back.
func (l *lanes) room(rail int, inbound bool) int {
	switch depth := l.mover.config.Depth; {
	case inbound && l.receiving[rail].pieces > l.guessing[rail]:
		return depth / 2
	case inbound:
		return depth * 7 / 8
	case l.sending[rail].pieces > 0:
		return depth * 3 / 4
	default:
		return depth
	}
}

func (l *lanes) startPump()    { l.refusing, l.crowded = 0, false }
func (l *lanes) blocked() bool { return l.refusing != 0 || l.crowded }

func (l *lanes) Activity() uint32 { return l.activity }

func (l *lanes) Busy(rail int) bool { return l.sending[rail].pieces+l.receiving[rail].pieces > 0 }

func (l *lanes) Dropped(rail int) {
	ops := &l.mover.ops[rail]
	for op := uint32(0); l.Busy(rail) && op < ops.Limit(); op++ {
		if ops.Get(op).lanes == l {
			l.ended(l.mover.retire(rail, op), false)
		}
	}
}

// backlog is the messages that one end drives, oldest first. Those ahead of
// next have all their pieces started.
type backlog struct {
	messages queue.Deque[*wire.Message]
	next     int
}

func (b *backlog) remove(m *wire.Message) {
	for i := range b.messages.Len() {
		if *b.messages.At(i) == m {
			b.messages.Remove(i)
			if i < b.next {
				b.next--
			}
			return
		}
	}
}

func (b *backlog) oldest() *wire.Message {
	for i := range b.messages.Len() {
		if m := *b.messages.At(i); !m.Abandoned() {
			return m
		}
	}
	return nil
}

// start starts pieces in order, through post, until that refuses one or the
// peer's rails close.
func (b *backlog) start(peer *wire.Peer, post func(*wire.Message, span) bool) {
	for ; b.next < b.messages.Len(); b.next++ {
		m := *b.messages.At(b.next)
		if m.Abandoned() || m.Delivered() {
			continue
		}
		for cut := newCut(m.Length, peer); m.Started < cut.pieces; m.Started++ {
			rails := peer.OpenRails()
			if rails == 0 || !post(m, cut.piece(m.Started, m.ID, rails)) {
				return
			}
		}
	}
}
