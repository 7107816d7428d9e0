// Package wire is weft's protocol: its frames, and the state machines of
// connections and peers. It does no I/O and reads no clock. Packets, ticks and
// requests go into a [Node], which acts through the interfaces in its [Config],
// so a simulator drives it exactly as a real endpoint does.
//
// A node keeps one [Peer] for each node that it talks to. The two share a
// reliable, ordered stream of frames in each direction (stream.go), a path on
// each rail that heartbeats watch (liveness.go), and an agreement on which data
// endpoints carry bulk data (round.go). Any number of one-way connections use
// them (conn.go, send.go, receive.go).
//
// Nothing here is safe for concurrent use: it belongs to a domain's turn.
package wire

import (
	"errors"
	"log/slog"
	"time"

	"github.com/weft/weft/internal/queue"
)

// ErrAgain from a [Network] means that nothing was posted, and may be later.
var ErrAgain = errors.New("try again")

// Route is a remote endpoint as reached from one local endpoint.
type Route struct {
	Address string
	// Slot and Stamp are the network's, to remember how it resolved Address.
	Slot, Stamp uint32
}

// Port names one of a rail's local endpoints.
type Port uint8

const (
	// FramePort carries packets, and its address never changes.
	FramePort Port = iota
	// ScoutPort sends packets past a connection that has backed off or wedged.
	ScoutPort
	// DataPort carries bulk data, and is replaced to end what is in flight.
	DataPort
)

// Network is the node's endpoints. No method may call back into the node.
type Network interface {
	// SendPacket copies a packet and sends it. It may be lost, repeated or overtaken.
	SendPacket(rail int, from Port, to *Route, packet []byte) error
	// Forget releases what the network remembers of a route.
	Forget(rail int, from Port, to *Route)
	// RenewScout replaces a rail's scout with a fresh endpoint; CloseScout closes it.
	RenewScout(rail int)
	CloseScout(rail int)
	// ReplaceData closes a rail's data endpoint, ending all its operations
	// without completions, and opens another. It is closed even on an error.
	ReplaceData(rail int) (address string, err error)
	// FormatAddress makes an address printable.
	FormatAddress(address string) string
}

// Observer learns what became of requests and connections. No method may call
// back into the node.
type Observer interface {
	// Filled reports the message in one buffer of a receive, ahead of Finished.
	Filled(token uint32, index int, size, tag uint64)
	// Finished ends a request. Nothing touches its memory afterwards.
	Finished(token uint32, err *Error)
	// Changed reports that a connection has opened, failed or ended.
	Changed(*Conn)
	// Knocked reports that a listener has something for Accept.
	Knocked(*Listener)
	// Log records an event.
	Log(level slog.Level, text string)
}

// Rail describes one NIC of a node.
type Rail struct {
	Name         string
	Speed        uint32 // Mbit/s
	Frames, Data string // the addresses of its endpoints
}

// Config is what a node is made of.
type Config struct {
	Network    Network
	Observer   Observer
	NewCarrier func(*Peer) Carrier
	Random     func() uint64

	Host     string
	Process  uint32
	Provider string // must be equal at both ends, as must Protocol
	Protocol string
	Rails    []Rail

	MaxPacket int    // at most [MaxPacket]
	MaxPiece  uint32 // the largest piece of bulk data
	// EagerMax is the largest message that is copied through a frame. With -1
	// the CPU neither reads nor writes any message's memory.
	EagerMax int
	// DeviceMemory says that a receive may be out of the CPU's reach, so that
	// no message can be sent here ahead of its receive.
	DeviceMemory bool
	// Attentive says that callers keep turning while any request is pending, as
	// NCCL does. An acknowledgement can then wait a turn, for frames to ride with.
	Attentive bool
	// Admit, if set, is given each address of a peer before that peer can learn where to write.
	Admit func(rail int, address string)
	// Scouts says that the provider's connections can back off or wedge.
	Scouts      bool
	PeerTimeout time.Duration // 0: never
}

// Counters count a node's events since its start.
type Counters struct {
	MessagesSent, MessagesReceived uint64
	Dropped                        uint64 // malformed, stale or without the secret
	Resent                         uint64 // packets
	Heartbeats                     uint64
	Fences, Replacements           uint64
	Failovers, Timeouts            uint64
}

// Node is one domain's end of the protocol.
type Node struct {
	Counters Counters

	config      Config
	network     Network
	observer    Observer
	incarnation uint64
	secret      uint64
	rails       []localRail

	// now advances only while the node polls and waits on somebody; uptime always.
	now, uptime time.Duration
	wasBusy     bool

	peers      map[uint64]*Peer // by incarnation
	byKey      map[uint64]*Peer
	lastHeard  *Peer
	dirty      []*Peer // have something to send
	acking     []*Peer // have an acknowledgement that waits for the next turn
	requests   int     // pending
	active     []*Peer // have a timer running
	idle       queue.Deque[idlePeer]
	lastSerial uint32
	creditLeft int

	listeners    map[uint32]*Listener
	lastListener uint32
	lastConn     uint32
	backlog      int // connect requests pending on all listeners

	replacing RailSet // data endpoints that are about to be replaced
	changes   uint32  // of any data endpoint
	leaving   bool

	pools   pools
	scratch []byte // a packet that is not kept
	frame   frame  // the one being delivered
}

type idlePeer struct {
	peer  *Peer
	since time.Duration
}

// NewNode returns a node with no peers.
func NewNode(config Config) *Node {
	config.EagerMax = min(config.EagerMax, MaxEager)
	n := &Node{
		config: config, network: config.Network, observer: config.Observer,
		incarnation: config.Random(), secret: config.Random(),
		peers: make(map[uint64]*Peer), byKey: make(map[uint64]*Peer),
		listeners: make(map[uint32]*Listener),
	}
	if config.EagerMax >= 0 && !config.DeviceMemory {
		n.creditLeft = creditPool
	}
	for _, rail := range config.Rails {
		n.rails = append(n.rails, localRail{Rail: rail, generation: 1, replacedAt: -replaceInterval})
	}
	return n
}

// StartTurn sends what has been submitted, and what has waited for that.
func (n *Node) StartTurn() {
	if n.Blocked() {
		n.flush(true)
	}
}

func (n *Node) hurryAcks() {
	for i, p := range n.acking {
		p.hurry, p.acking, n.acking[i] = true, false, nil
		p.markDirty()
	}
	n.acking = n.acking[:0]
}

// Flush sends what is due. It ends every turn.
func (n *Node) Flush() {
	if n.Blocked() {
		n.flush(false)
	}
}

func (n *Node) flush(acks bool) {
	if acks || n.requests == 0 { // with no request left, the caller may never turn again
		n.hurryAcks()
	}
	blocked := 0
	// Flushing a peer can dirty others, so the length is read afresh.
	for i := 0; i < len(n.dirty); i++ {
		p := n.dirty[i]
		n.dirty[i] = nil
		if p.flush() && p.blockedTicks < eagerRetryTicks {
			n.dirty[blocked] = p
			blocked++
		} else {
			p.dirty = false
		}
	}
	n.dirty = n.dirty[:blocked]
}

// Blocked tells whether Flush has something left to try again in the next turn.
func (n *Node) Blocked() bool { return len(n.dirty)+len(n.acking) > 0 }

// Tick runs the timers. Only here are endpoints opened and closed.
func (n *Node) Tick(elapsed time.Duration) {
	n.uptime += elapsed
	step := min(elapsed, longestStep)
	if !n.wasBusy {
		step = 0 // the timers that run now were set during this interval
	}
	n.now += step

	for _, p := range n.active {
		p.tick(step)
	}
	n.tendRails()
	kept := n.active[:0]
	for _, p := range n.active {
		if p.active = p.needsTicks(); p.active {
			kept = append(kept, p)
		} else {
			p.rest()
		}
	}
	clear(n.active[len(kept):])
	n.active = kept
	n.wasBusy = len(kept) > 0
	n.forgetIdlePeers()
}

// TickInterval returns the time until Tick is needed, or 0 if it is not.
func (n *Node) TickInterval() time.Duration {
	if len(n.active) > 0 || n.replacing != 0 {
		return busyTick
	}
	if n.idle.Len() > 0 {
		return idleTick
	}
	for i := range n.rails {
		if n.rails[i].scouting || n.rails[i].Data == "" {
			return idleTick
		}
	}
	return 0
}

func (n *Node) forgetIdlePeers() {
	for n.idle.Len() > 0 && n.uptime-n.idle.At(0).since >= idleLinger {
		p := n.idle.Pop().peer
		p.queuedIdle = false
		switch {
		case p.active || p.gone != nil || p.connections() > 0:
		case n.uptime-p.restingSince >= idleLinger:
			p.drop(p.failure(PeerClosed, "is no longer in use"))
		default:
			p.queueIdle()
		}
	}
}

// Leave says goodbye to every peer. All connections have been closed.
func (n *Node) Leave() {
	n.leaving = true
	for _, p := range n.peers {
		p.sayGoodbye()
	}
}

// Settled tells whether, after Leave, peers have all that was sent to them.
func (n *Node) Settled() bool {
	for _, p := range n.active {
		if p.owedDelivery() {
			return false
		}
	}
	return true
}
