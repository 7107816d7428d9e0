// Package transport says how bytes move between two domains. Packages wire and
// flow decide what moves and when, and know the network only through this
// interface. It has four implementations, which are equals:
//
//   - rdm: libfabric without connections, for EFA and Slingshot;
//   - msg: libfabric with a connection for each peer, for verbs and TCP;
//   - rings: shared memory, within one host;
//   - the simulator in package flow's tests.
//
// Two kinds of thing cross a transport. A packet is small, is copied, and may
// be lost, repeated or overtaken. A piece is part of a large message, and goes
// straight from the sender's memory into the receiver's.
//
// Everything here belongs to a domain's turn, so nothing is locked and nothing waits. A transport
// reports what has happened only from [Transport.Step], [Transport.Tick], [Port.Replace] and the
// domain's polling of its queues, never from a method that sends. Read [Transport] first, then
// [Link] and [Port].
package transport

import (
	"errors"
	"log/slog"
	"time"
	"unsafe"
)

// ErrAgain means that nothing was posted, and that a later attempt may work.
var ErrAgain = errors.New("try again")

// ErrReplaced ends the operations of a port that has been closed.
var ErrReplaced = errors.New("its data endpoint was closed")

// Transport is all that one domain sends and receives through. Package domain opens it.
type Transport interface {
	Traits() Traits
	Rails() []Rail
	// Link returns a way to the peer that takes packets at address, on one rail.
	// It cannot fail: a bad address is the error of each Send.
	Link(rail int, address string, events LinkEvents) Link
	// ReadBack has a rail's NIC read one byte of local GPU memory, which it cannot
	// do before its earlier writes have got there. It always ends, if need be in an error.
	ReadBack(rail int, op uint32, from Target) error
	// FormatAddress makes any bytes printable as an address.
	FormatAddress(address string) string

	// Step does the work that no completion queue prompts, and tells whether there
	// was any. It follows each batch of completions, and comes at least once in a
	// few hundred empty polls.
	Step() (busy bool)
	// Tick runs the transport's timers, and tells whether any is still running.
	// now is the time since the domain opened.
	Tick(now time.Duration) (ticking bool)
	// Arm prepares to sleep. It appends the descriptors that signal work for Step.
	Arm(fds []int) ([]int, Rest)
	// Close closes every port and link. It reports nothing more to anybody.
	Close() error
}

// Confirmer is a transport with [Traits.Receipts].
type Confirmer interface {
	// Confirm says that a piece is in the peer's memory. One that was posted with
	// [Piece.NoReceipt] then ends as soon as the provider is done with it, perhaps
	// during the call. Without Confirm it ends all the same, but milliseconds late.
	Confirm(rail int, op uint32)
}

// Link is the way to one peer on one rail.
type Link interface {
	// Send copies a packet and sends it. Packets never wait behind pieces.
	Send(packet []byte) error
	// Renew says that packets have had no answer for a second or so. A transport
	// whose connections can back off or wedge then tries a fresh one, and goes on
	// with the old until the fresh one works.
	Renew()

	// Port returns this end's port for the link's pieces. It is always the same.
	Port() Port
	// Aim says where the peer's port is now. It is called only while no piece is in flight. Later
	// pieces must not use a connection that was made to an earlier address.
	Aim(address string)
	// Write puts a piece into the peer's memory, and then reports it there, with
	// data, to [Events.Landed].
	Write(piece Piece, to Target, data uint32) error
	// SendTagged sends a piece to the RecvTagged with the same tag, which has been
	// posted already and may be longer. Only the sendrecv protocol calls these.
	SendTagged(piece Piece, tag uint64) error
	RecvTagged(piece Piece, tag uint64) error

	// Close frees the link, which has no piece in flight.
	Close()
}

// Port is where pieces leave and land: an endpoint that all links of a rail
// share, or the connections of one link. libfabric cannot cancel a transfer, so
// replacing its port is the only way to end one.
type Port interface {
	// Address is what a peer passes to [Link.Aim]. It is at most 255 bytes, is new
	// after each Replace, and is empty while the port is not open.
	Address() string
	// Replace closes the port and opens another, at once or over several turns.
	// It calls closed when nothing more can land, or be read from this end's
	// memory, through the old port. By then every piece that landed through it has
	// been reported or never will be, and every operation on it has ended. Then it
	// calls reopened. If that has an error, the caller calls Replace again later.
	Replace(closed func(), reopened func(error))
}

// Events hears what happens on a transport.
type Events struct {
	// Received passes on a packet, which is valid during the call.
	Received func(rail int, packet []byte)
	// Ended reports the end of a posted operation, once. A piece that was sent
	// without an error is in the peer's memory, except under [Traits.EndsEarly]. length
	// counts only for a receive.
	Ended func(rail int, op uint32, length int, err error)
	// Landed reports a peer's write. Without [Traits.Lengths] its length is 0.
	Landed func(rail int, data, length uint32)
	// Locate returns where part of a peer's write belongs, or nil if nowhere, for
	// a transport whose receiver does the copying.
	Locate func(data uint32, to Target, length int) []byte
	// PortFailed asks for the port that a rail's links share to be replaced.
	PortFailed func(rail int)
	// Failed reports that the transport can no longer be used, and Log reports lesser events.
	Failed func(error)
	Log    func(level slog.Level, text string)
}

// LinkEvents hears what happens to the packets of one link.
type LinkEvents interface {
	// Disturbed says that the connection has broken, so packets may have been lost.
	Disturbed()
	// Refused says that the peer's kernel or NIC has answered that nobody is at the address.
	Refused(cause error)
}

// Traits is what a transport can do. They never change.
type Traits struct {
	// Provider must be the same at both ends.
	Provider string
	// Tagged selects the sendrecv protocol: pieces are sent and received, not written.
	Tagged  bool
	TagBits int

	MaxPacket int
	MaxPiece  uint32
	// Depth is how many operations a rail can have posted. Their numbers are below it.
	Depth int
	// LandingRoom is how many of the peers' writes a rail's queue has room for between two polls,
	// or 0 if the transport slows the peers down by itself.
	LandingRoom int
	// Lengths says that [Events.Landed] is told each write's length.
	Lengths bool
	// EndsEarly says that a piece may end before it is known to be in the peer's
	// memory, so that only the receiver's word counts.
	EndsEarly bool
	// Receipts says that ending a piece costs its receiver a packet, which
	// [Piece.NoReceipt] saves. The transport is then a [Confirmer].
	Receipts bool
	// Sockets says that the kernel carries the bytes, over a network that may be slow.
	Sockets bool

	// NeedsSources and NeedsTargets say that memory must be registered to be sent
	// from, and to be received into.
	NeedsSources, NeedsTargets bool
	// KeysFollowPort says that replacing a port changes the keys on its rail.
	KeysFollowPort bool
}

// Rail is one NIC.
type Rail struct {
	Name    string
	Speed   uint32 // Mbit/s
	Address string // for packets; at most 255 bytes
	Port    Port   // the port that all the rail's links share, or nil if each has its own
}

// Piece is one operation's share of a message.
type Piece struct {
	Op     uint32 // comes back in [Events.Ended]
	Length uint32 // 0 only in SendTagged, and then there is no Data
	Data   unsafe.Pointer
	Desc   uintptr // see [Key]
	// NoReceipt says that the sender expects to hear by other means that the piece has landed.
	NoReceipt bool
}

// Target is where a write goes. In memory that is not registered, the address
// is an offset into the receive buffer, and the key means something only to [Events.Locate].
type Target struct{ Address, Key uint64 }

// Key is a range's registration on one rail.
type Key struct {
	Valid  bool
	Desc   uintptr // for this end's operations
	Remote uint64  // for the peer's
	Origin uintptr // the address that the peer calls 0
}

// Keys is a range's registration on each rail. A rail's key may change, and must
// not be read, while its port is being replaced.
type Keys [MaxRails]Key

// Rest says how a domain can wait for more work.
type Rest uint8

const (
	// Block means that a descriptor becomes readable when there is work.
	Block Rest = iota
	// Doze means that some work shows only when it is polled for.
	Doze
	// Continue means that there is work already.
	Continue
)
