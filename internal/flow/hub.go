// Package flow owns every request from post to done. It matches sends with
// receives, moves large messages in pieces over the rails, sends again what a
// fault has lost, and gives memory back only when nothing can touch it.
//
// A domain has one [Hub], which its turn drives. The hub does no I/O and reads no
// clock: it acts through a [transport.Transport], and package wire keeps its peers.
//
// To follow a message, read submit.go, send.go, receive.go, pieces.go and
// landing.go. To follow an abort, read close.go, and for a failover, round.go.
// One-sided transfers begin in window.go.
package flow

import (
	"log/slog"
	"time"

	"github.com/weft/weft/internal/base/queue"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

// Config is what a hub is made of.
type Config struct {
	// Open opens the transport, which is to report to the given events.
	Open   func(transport.Events) (transport.Transport, error)
	Random func() uint64
	Log    func(level slog.Level, text string)
	// Failed reports that the transport is of no more use.
	Failed func(error)
	// Wake wakes the goroutine that is parked on a request which has ended.
	Wake func(waiter uint32)
	// Shortage is as in [wire.Config].
	Shortage func(error) error

	Host        string
	Process     uint32
	PeerTimeout time.Duration // 0: never
	// EagerMax is the largest message that is copied through a frame. With -1
	// the CPU neither reads nor writes any message's memory.
	EagerMax int
	// DeviceMemory says that a receive may be out of the CPU's reach, so that
	// no message can be sent here ahead of its receive.
	DeviceMemory bool
	// GPUFlush says that a Flush has to read from the GPU.
	GPUFlush bool
}

// Counters count a hub's events since its start.
type Counters struct {
	MessagesSent, MessagesReceived uint64
	Strays                         uint64 // pieces that belonged to nothing
	Fences, Replacements           uint64
	Pieces                         [transport.MaxRails]transport.Traffic
}

// Hub is one domain's connections and requests. It is not safe for concurrent use.
type Hub struct {
	Counters Counters

	config    Config
	node      *wire.Node
	transport transport.Transport
	traits    transport.Traits
	rails     []localRail

	messages     []*message // by index
	spare        *message
	records      int      // in use
	submitting   *Request // has no record yet
	conns        numbered[Conn]
	regions      numbered[Region]
	windows      map[uint64]*Window
	listeners    map[uint32]*Listener
	lastListener uint32
	lastConn     uint32
	backlog      int // connect requests pending on all listeners

	requests      int  // pending
	awaitsFrames  int  // of their buffers, those that a frame may move along
	touchable     int  // records that a piece may touch
	offers        int  // that wait for their sends
	ticketHolders int  // connections on which a put may come at any time
	sendsAlone    bool // some send may need no offer before it can move

	creditLeft       int
	allowance        uint32 // see landing.go; it was worked out for allowanceShared peers
	allowanceShared  int
	payloads         wire.Pool
	waiting          int  // sessions in the rails' queues
	calling          bool // those whose turn it is are being flushed
	lastTag          uint64
	deferred         []deferredFrame
	deferredBefore   int // of those, by the last SendDue
	replacing        []*port
	changes          uint32 // of the ports that peers share
	reads            queue.Deque[read]
	flushes          int
	transportTicking bool
}

// localRail is one of the hub's NICs.
type localRail struct {
	name     string
	port     *port // nil where each peer has its own
	ops      queue.Table[piece]
	waiting  queue.Deque[*session] // for a place among those
	activity uint32                // the node's count for the rail, and when it was last seen to change
	activeAt time.Duration
}

// Open returns a hub with no peers.
func Open(config Config) (*Hub, error) {
	config.EagerMax = min(config.EagerMax, MaxEager)
	h := &Hub{config: config, listeners: map[uint32]*Listener{}, windows: map[uint64]*Window{}, allowanceShared: -1}
	var err error
	h.transport, err = config.Open(transport.Events{
		Received: func(rail int, packet []byte) { h.node.Receive(rail, packet) },
		Ended:    h.pieceEnded, Landed: h.landed, Locate: h.locate, PortFailed: h.PortFailed,
		Failed: config.Failed, Log: config.Log,
	})
	if err != nil {
		return nil, err
	}
	h.traits = h.transport.Traits()
	for i, rail := range h.transport.Rails() {
		if h.rails = append(h.rails, localRail{name: rail.Name}); rail.Port != nil {
			h.rails[i].port = newPort(rail.Port, i, nil)
		}
	}
	if config.EagerMax >= 0 && !config.DeviceMemory {
		h.creditLeft = creditPool
	}
	h.node = wire.NewNode(wire.Config{
		Transport: h.transport, NewSession: h.newSession, Random: config.Random, Log: config.Log, Shortage: config.Shortage,
		Host: config.Host, Process: config.Process, PeerTimeout: config.PeerTimeout,
	})
	return h, nil
}

// Node returns the hub's peers.
func (h *Hub) Node() *wire.Node { return h.node }

// Transport returns what Config.Open made. The hub's owner closes it.
func (h *Hub) Transport() transport.Transport { return h.transport }

// Requests returns how many requests are pending.
func (h *Hub) Requests() int { return h.requests }

// NeedsRegion tells whether a buffer of host memory must be registered. It is safe from any goroutine.
func (h *Hub) NeedsRegion(size int, send bool) bool {
	if size <= max(0, h.config.EagerMax) {
		return false
	}
	return send && h.traits.NeedsSources || !send && h.traits.NeedsTargets
}

// SendDue sends what is due. It ends every turn.
func (h *Hub) SendDue() {
	if h.reads.Len() > 0 {
		h.postReads()
	}
	if len(h.deferred) > 0 {
		h.hurryDeferred()
	}
	if h.node.SendDue(); h.waiting > 0 {
		h.callWaiting()
	}
}

// Blocked tells whether SendDue has something left to try again in the next turn.
func (h *Hub) Blocked() bool { return h.node.Blocked() || h.reads.Len() > 0 || len(h.deferred) > 0 }

// Expecting tells on which rails packets are awaited, and whether pieces are.
// The rest can be polled less often.
func (h *Hub) Expecting() (packets transport.RailSet, pieces bool) {
	if h.awaitsFrames > 0 || h.touchable == 0 || h.traits.Tagged {
		packets = h.node.FrameRails()
	}
	return packets, h.touchable > 0 || h.flushes > 0
}

// SendsWait tells whether any send that came now would only wait for its offer.
func (h *Hub) SendsWait() bool { return h.offers == 0 && !h.sendsAlone }

// Tick runs the timers. wall is the time since the domain opened.
func (h *Hub) Tick(wall time.Duration) {
	for i := range h.rails {
		if rail := &h.rails[i]; rail.activity != h.node.Activity[i] {
			rail.activity, rail.activeAt = h.node.Activity[i], h.node.Now()
		}
	}
	h.node.Tick(wall)
	h.tendPorts()
	h.transportTicking = h.transport.Tick(wall)
}

// TickInterval returns the time until Tick is needed, or 0 if it is not.
func (h *Hub) TickInterval() time.Duration {
	if len(h.replacing) > 0 || h.flushes > 0 || h.transportTicking {
		return wire.BusyTick
	}
	return h.node.TickInterval()
}

// Settled tells whether, after the node's Leave, peers have all that was sent to them.
func (h *Hub) Settled() bool {
	for _, p := range h.node.Active() {
		if s := sessionOf(p); s.pieces > 0 && p.Answering() {
			return false
		}
	}
	return h.node.Settled()
}

// Abandon ends every pending request. The transport has been closed, so nothing
// touches their memory. It trusts little of the hub, which may have panicked.
func (h *Hub) Abandon(failure wire.Kind) {
	pending := map[*Request]bool{h.submitting: true}
	for _, m := range h.messages {
		pending[m.request] = true
	}
	delete(pending, nil)
	for r := range pending {
		h.end(r, failure)
	}
	h.messages, h.spare, h.submitting, h.requests = nil, nil, nil, 0
}

func (h *Hub) end(r *Request, failure wire.Kind) {
	if waiter := r.End(failure); waiter != StatePending {
		h.config.Wake(waiter)
	}
}
