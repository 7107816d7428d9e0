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
	// Shortage returns what this process has run out of, if that explains an error of the
	// network.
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

// Hub is the root of this package's state: one domain's connections, regions and requests. It
// is not safe for concurrent use.
type Hub struct {
	Counters Counters

	config    Config
	node      *wire.Node
	transport transport.Transport
	traits    transport.Traits
	rails     []localRail

	messages     []*message // every record, by its index
	spare        *message   // the first of the free records
	records      int        // how many records are in use
	submitting   *Request   // the request that Submit is taking, until it has a record
	conns        numbered[Conn]
	regions      numbered[Region]
	windows      map[uint64]*Window
	listeners    map[uint32]*Listener
	lastListener uint32
	lastConn     uint32
	backlog      int // connect requests pending on all listeners

	requests      int  // pending requests
	awaitsFrames  int  // records whose next step is the arrival of a frame
	touchable     int  // records that a piece may touch
	offers        int  // peers' offers that no send has taken yet
	ticketHolders int  // connections on which a put may come at any time
	sendsAlone    bool // some send may need no offer before it can move

	creditLeft       int    // bytes of creditPool that no peer has been granted
	allowance        uint32 // pieces that each peer may write unseen; see allowance.go
	allowanceShared  int    // the number of active peers for which allowance was worked out
	payloads         wire.Pool
	waiting          int  // sessions that wait for room in a rail's queue; see railqueue.go
	calling          bool // callWaiting is serving those sessions
	lastTag          uint64
	deferred         []deferredFrame
	deferredBefore   int // how many of deferred were there at the last SendDue already
	replacing        []*port
	changes          uint32            // counts the changes of the ports that peers share
	reads            queue.Deque[read] // reads for GPU flushes that have yet to be posted
	flushes          int
	transportTicking bool
}

// localRail is one of the hub's NICs.
type localRail struct {
	name     string
	port     *port // nil where each peer has its own
	ops      queue.Table[piece]
	waiting  queue.Deque[*session] // sessions that wait for room in ops
	activity uint32                // the rail's [wire.Node.Activity], which last changed at activeAt
	activeAt time.Duration
	// fetched says that a get has landed on the rail. NCCL flushes its gets from all ranks on the
	// connection to its own rank, so every flush must then read here.
	fetched bool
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

// SendDue hands the transport all frames and pieces that are ready to leave. The rest of the
// package only queues them, so every turn ends with this call.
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

// Expecting tells on which rails packets are awaited, and whether pieces are. The domain polls
// the other completion queues less often.
func (h *Hub) Expecting() (packets transport.RailSet, pieces bool) {
	if h.awaitsFrames > 0 || h.touchable == 0 || h.traits.Tagged {
		packets = h.node.FrameRails()
	}
	return packets, h.touchable > 0 || h.flushes > 0
}

// SendsWait tells whether a send that was submitted now could do nothing but wait for its
// offer. The shim then leaves a lone send in the mailbox, which saves it an entry into Go.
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

// Settled tells whether, after [wire.Node.Leave], the peers have received all that was sent to
// them.
func (h *Hub) Settled() bool {
	for _, p := range h.node.Active() {
		if s := sessionOf(p); s.pieces > 0 && p.Answering() {
			return false
		}
	}
	return h.node.Settled()
}

// Abandon ends every pending request. The caller has closed the transport, so nothing touches
// the requests' memory. It walks only the table of records, because a panic may have left the
// hub's lists half changed.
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
