// Package wire keeps a domain's peers. It greets them, gives each pair a
// reliable, ordered stream of frames, watches them with heartbeats, and judges
// which rails work. What the frames mean is the business of package flow, which
// attaches a [Session] to each [Peer].
//
// It does no I/O and reads no clock. Packets and ticks go into a [Node], which
// acts through a [transport.Transport], so a simulator drives it exactly as a
// real domain does. Nothing here is safe for concurrent use.
//
// Package flow's hub owns the node, and is its only caller. Read peer.go first. A frame leaves
// through stream.go and arrives through deliver.go. A failover begins with the heartbeats of
// liveness.go, whose answers judgeRails in path.go compares.
package wire

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/transport"
)

// Config is what a node is made of.
type Config struct {
	Transport  transport.Transport
	NewSession func(*Peer) Session
	Random     func() uint64
	Log        func(level slog.Level, text string)
	// Shortage returns the resource that this process has run out of, if that explains why a peer
	// cannot be reached. It is given the latest error of a send, or nil.
	Shortage func(sendError error) error

	Host        string
	Process     uint32
	PeerTimeout time.Duration // 0: never
}

// Counters count a node's events since its start.
type Counters struct {
	Dropped             uint64 // packets that were malformed, stale or without the secret
	Resent              uint64 // packets
	Heartbeats          uint64
	Failovers, Timeouts uint64
	Packets             [transport.MaxRails]transport.Traffic
}

// Node is one domain as its peers know it, and the table of those peers.
type Node struct {
	Counters Counters
	// Activity grows whenever a piece ends or lands on a rail. Heartbeats carry
	// it, so that a sender can tell a crowded rail from a broken one.
	Activity [transport.MaxRails]uint32

	config      Config
	rails       []transport.Rail
	provider    string
	maxPacket   int
	incarnation uint64 // a random number that no other node has, even at the same address
	secret      uint64 // is in the node's handles, and a greeting must repeat it

	// There are two clocks. now advances only while the node polls and waits on a peer, so that a
	// process which was suspended does not find its peers silent. wall is the time since the
	// domain opened, and times every other wait.
	now, wall time.Duration
	wasBusy   bool

	peers      map[uint64]*Peer // by incarnation
	byKey      map[uint64]*Peer
	lastHeard  *Peer
	dirty      []*Peer // have something to send
	active     []*Peer // have a timer running
	idle       queue.Deque[idlePeer]
	lastSerial uint32
	leaving    bool

	frameRails, newFrameRails transport.RailSet // see FrameRails; the second collects rails until the next tick

	bytes   Pool
	scratch []byte // a packet that is not kept
	reader  Reader // of the packet being delivered
}

type idlePeer struct {
	peer  *Peer
	since time.Duration
}

// NewNode returns a node with no peers.
func NewNode(config Config) *Node {
	traits := config.Transport.Traits()
	return &Node{
		config: config, rails: config.Transport.Rails(), provider: traits.Provider, maxPacket: min(traits.MaxPacket, MaxPacket),
		incarnation: config.Random(), secret: config.Random(),
		peers: make(map[uint64]*Peer), byKey: make(map[uint64]*Peer),
		frameRails: transport.AllRails,
	}
}

// Incarnation returns the number by which peers know this node.
func (n *Node) Incarnation() uint64 { return n.incarnation }

// Rails returns the node's own NICs.
func (n *Node) Rails() []transport.Rail { return n.rails }

// Now returns the time for which the node has been polling and waiting on peers.
func (n *Node) Now() time.Duration { return n.now }

// Wall returns the time since the domain opened, as of the latest tick.
func (n *Node) Wall() time.Duration { return n.wall }

// Active returns the peers that have a timer running.
func (n *Node) Active() []*Peer { return n.active }

// FrameRails returns the rails on which frames have lately arrived. The others
// carry only heartbeats, and need not be polled as often.
func (n *Node) FrameRails() transport.RailSet { return n.frameRails }

// SendDue sends what is due. It ends every turn.
func (n *Node) SendDue() {
	if n.Blocked() {
		n.sendDue()
	}
}

func (n *Node) sendDue() {
	blocked := 0
	// Sending to one peer can add others to the list, so the length is read afresh.
	for i := 0; i < len(n.dirty); i++ {
		p := n.dirty[i]
		n.dirty[i] = nil
		if p.sendDue() && p.blockedTicks < eagerRetryTicks {
			n.dirty[blocked] = p
			blocked++
		} else {
			p.dirty = false
		}
	}
	n.dirty = n.dirty[:blocked]
}

// Blocked tells whether SendDue has something left to try again in the next turn.
func (n *Node) Blocked() bool { return len(n.dirty) > 0 }

// Tick runs the timers. wall is the time since the domain opened.
func (n *Node) Tick(wall time.Duration) {
	step := min(wall-n.wall, longestStep)
	if !n.wasBusy {
		step = 0 // the timers that run now were set during this interval
	}
	n.now, n.wall = n.now+step, wall
	if n.newFrameRails != 0 {
		n.frameRails, n.newFrameRails = n.newFrameRails, 0
	}

	for _, p := range n.active {
		p.tick(step)
	}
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
	switch {
	case len(n.active) > 0:
		return BusyTick
	case n.idle.Len() > 0:
		return IdleTick
	}
	return 0
}

func (n *Node) forgetIdlePeers() {
	for n.idle.Len() > 0 && n.wall-n.idle.At(0).since >= idleLinger {
		p := n.idle.Pop().peer
		p.queuedIdle = false
		switch {
		case p.active || p.gone != nil || p.session.Need() > Nothing:
		case n.wall-p.restingSince >= idleLinger:
			p.drop(p.Failure(PeerClosed, "is no longer in use"), nil)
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

// Settled tells whether, after Leave, the peers have acknowledged all that is worth waiting
// for.
func (n *Node) Settled() bool {
	for _, p := range n.active {
		if p.owedDelivery() {
			return false
		}
	}
	return true
}

// Peers returns the peers that the node knows, in an order that a simulation can repeat.
func (n *Node) Peers() []*Peer {
	return slices.SortedFunc(maps.Values(n.peers), func(a, b *Peer) int { return cmp.Compare(a.incarnation, b.incarnation) })
}

// Report logs an error the first time that it fails anything. An orderly end is not logged as a
// warning: the plugin or the library warns if that matters to its caller.
func (n *Node) Report(err *Error) {
	if err.reported || err.Kind == Closed || err.Kind == Stopped {
		return
	}
	level := slog.LevelWarn
	if err.reported = true; err.Kind == PeerClosed || err.Kind == Revoked {
		level = slog.LevelInfo
	}
	n.config.Log(level, err.Error())
}
