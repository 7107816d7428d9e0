package flow

import (
	"cmp"
	"container/heap"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	simStep     = time.Millisecond
	simTick     = 20 * time.Millisecond
	peerTimeout = 10 * time.Second
)

// traits are what a simulated provider is like.
type traits struct {
	timeout  time.Duration // 0: peerTimeout
	tagged   bool
	eagerMax int
	device   bool // receives are out of the CPU's reach
	depth    int
	maxPiece uint32

	ownPorts       bool // each link has a port of its own
	keysFollowPort bool
	sockets        bool
	receipts       bool
	noLengths      bool
	endsEarly      bool
	landingRoom    int
	refusals       bool // a dead host's address says so
}

var (
	rdma      = traits{eagerMax: 2000, depth: 64, maxPiece: 24 << 10, landingRoom: 4096}
	sendRecv  = traits{tagged: true, eagerMax: 2000, depth: 64, maxPiece: 24 << 10}
	connected = traits{ownPorts: true, sockets: true, receipts: true, eagerMax: 2000, depth: 64, maxPiece: 24 << 10}
)

func eachProtocol(t *testing.T, test func(*testing.T, traits)) {
	for name, tr := range map[string]traits{"rdma": rdma, "sendrecv": sendRecv, "connected": connected} {
		t.Run(name, func(t *testing.T) { test(t, tr) })
	}
}

// weather is how the network treats what crosses it.
type weather struct {
	loss, repeat, again float64 // probabilities
	lostCompletion      float64
	delay               time.Duration
}

// world is some hosts, a network and a clock, all driven by one seed.
type world struct {
	t        testing.TB
	seed     uint64
	rand     *rand.Rand
	now      time.Duration
	weather  weather
	hosts    []*host
	flows    []*flow
	sharings []*sharing

	events     eventQueue
	lastEvent  int
	listening  map[string]*host    // by address
	ports      map[string]*opening // those that are open
	cuts       map[way]bool
	firewalled map[way]bool // only packets pass
	mtu        map[way]int  // nothing larger passes
	resets     map[way]int
	outages    map[way]outage // the latest
	tap        func(from, to *host, packet []byte)
}

// way is one direction of one rail between two hosts.
type way struct{ from, to, rail int }

type outage struct{ start, end time.Duration }

func newWorld(t testing.TB, seed uint64) *world {
	return &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)),
		listening: map[string]*host{}, ports: map[string]*opening{},
		cuts: map[way]bool{}, firewalled: map[way]bool{}, mtu: map[way]int{}, resets: map[way]int{}, outages: map[way]outage{}}
}

func (w *world) tooLarge(on way, size int) bool { return w.mtu[on] > 0 && size > w.mtu[on] }

func (w *world) fatalf(format string, args ...any) {
	w.t.Helper()
	for _, h := range w.hosts {
		w.t.Logf("%s:\n  %s", h.name, strings.Join(h.log[max(0, len(h.log)-12):], "\n  "))
	}
	w.t.Fatalf("seed %d, at %v: %s", w.seed, w.now, fmt.Sprintf(format, args...))
}

func (w *world) chance(p float64) bool { return p > 0 && w.rand.Float64() < p }

func (w *world) latency() time.Duration {
	if w.weather.delay == 0 {
		return 0
	}
	if w.chance(0.01) {
		return time.Duration(w.rand.Int64N(int64(30 * w.weather.delay)))
	}
	return time.Duration(w.rand.Int64N(int64(w.weather.delay)))
}

func (w *world) after(delay time.Duration, run func()) {
	w.lastEvent++
	heap.Push(&w.events, event{w.now + delay, w.lastEvent, run})
}

func (w *world) step() {
	w.now += simStep
	for _, h := range w.hosts {
		h.collect()
	}
	for len(w.events) > 0 && w.events[0].at <= w.now {
		heap.Pop(&w.events).(event).run()
	}
	for _, f := range w.flows {
		f.advance()
	}
	for _, s := range w.sharings {
		s.advance()
	}
	for _, h := range w.hosts {
		h.turn()
	}
}

func (w *world) run(d time.Duration) {
	for end := w.now + d; w.now < end; {
		w.step()
	}
}

// until runs the world until done, and returns how long that took.
func (w *world) until(limit time.Duration, what string, done func() bool) time.Duration {
	w.t.Helper()
	start := w.now
	for !done() {
		if w.now-start > limit {
			w.fatalf("%s: not within %v", what, limit)
		}
		w.step()
	}
	return w.now - start
}

// cut silences a rail between two hosts in one direction. As with TCP, a connection
// for packets stays silent for about as long again afterwards.
func (w *world) cut(l way) (restore func()) {
	w.cuts[l] = true
	since := w.now
	return func() {
		delete(w.cuts, l)
		w.outages[l] = outage{since, w.now}
	}
}

func (w *world) cutBoth(a, b *host, rail int) (restore func()) {
	there, back := w.cut(way{a.index, b.index, rail}), w.cut(way{b.index, a.index, rail})
	return func() { there(); back() }
}

// finish closes everything, and checks that nothing is left.
func (w *world) finish() {
	w.t.Helper()
	for _, f := range w.flows {
		f.close()
	}
	w.until(2*time.Second, "end every request", func() bool {
		for _, h := range w.hosts {
			if !h.dead && len(h.requests) > 0 {
				return false
			}
		}
		return true
	})
	for _, s := range w.sharings {
		s.check()
		w.until(2*time.Second, "close every window", s.close)
	}
	w.flows, w.sharings = nil, nil
	for _, h := range w.hosts {
		if !h.dead {
			w.until(time.Minute, h.name+" comes to rest", func() bool { return h.hub.TickInterval() == 0 })
		}
	}
	for _, h := range w.hosts {
		if residue := h.residue(); !h.dead && residue != "" {
			w.fatalf("%s still holds %s", h.name, residue)
		}
	}
}

// residue describes what a host still holds, or returns "" if that is nothing.
func (h *host) residue() string {
	hub := h.hub
	held := map[string]int{"peers": len(hub.node.Peers()), "links": h.links, "requests": hub.requests, "awaiting frames": hub.awaitsFrames,
		"exposed": hub.touchable, "offers": hub.offers, "backlog": hub.backlog, "ports": len(hub.replacing), "regions": hub.regions.len(),
		"windows": len(hub.windows), "ticket holders": hub.ticketHolders}
	if h.traits.eagerMax >= 0 && !h.traits.device {
		held["credit"] = creditPool - hub.creditLeft
	}
	for _, rail := range hub.rails {
		held["operations"] += rail.ops.Len()
	}
	held["records"], held["waiting"] = hub.records, hub.waiting
	if maps.DeleteFunc(held, func(_ string, count int) bool { return count == 0 }); len(held) == 0 {
		return ""
	}
	return fmt.Sprint(held)
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

type eventQueue []event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

// host is one hub, with what a domain would give it.
type host struct {
	unconfirmed map[[2]int]func() // by rail and operation

	world     *world
	index     int
	name      string
	traits    traits
	maxPacket int
	hub       *Hub
	node      *wire.Node
	events    transport.Events
	rails     []transport.Rail

	frozen, dead bool
	lastTick     time.Duration
	news         []func() // what the next poll reports
	unpolled     int      // writes among those
	links        int
	refuseReopen bool
	slowClose    time.Duration // how long a port takes to close
	readBacks    transport.RailSet
	readError    error

	rate       int // of each link into it, in bit/s; 0: unlimited
	busyUntil  [transport.MaxRails]time.Duration
	crossed    int // bytes that came in
	operations int // packets and pieces that went out

	memory     map[uint64]*buffer // that is lent, by number
	lastBuffer uint64
	requests   []*request // pending
	log        []string
	warnings   []string
}

func (w *world) addHost(tr traits, speeds ...uint32) *host {
	return w.addHostAt(len(w.hosts), tr, speeds...)
}

// addHostAt gives the host the addresses of the place-th.
func (w *world) addHostAt(place int, tr traits, speeds ...uint32) *host {
	if len(speeds) == 0 {
		speeds = []uint32{100}
	}
	h := &host{world: w, index: len(w.hosts), name: fmt.Sprint("host", len(w.hosts)), traits: tr, maxPacket: pick(w, 700, 4096),
		memory: map[uint64]*buffer{}, lastTick: w.now}
	for i, speed := range speeds {
		rail := transport.Rail{Name: fmt.Sprint("nic", i), Speed: speed, Address: fmt.Sprintf("frames%d.%d", place, i)}
		if !tr.ownPorts {
			rail.Port = h.newPort(i)
		}
		w.listening[rail.Address], h.rails = h, append(h.rails, rail)
	}
	h.hub, _ = Open(Config{
		Open:   func(events transport.Events) (transport.Transport, error) { h.events = events; return h, nil },
		Random: w.rand.Uint64, Log: h.record, Shortage: func(error) error { return nil },
		Host: h.name, Process: uint32(1000 + h.index), PeerTimeout: cmp.Or(tr.timeout, peerTimeout),
		EagerMax: tr.eagerMax, DeviceMemory: tr.device, GPUFlush: true,
	})
	h.node, w.hosts = h.hub.Node(), append(w.hosts, h)
	return h
}

func (h *host) running() bool { return !h.frozen && !h.dead }

func (h *host) turn() {
	if !h.running() {
		return
	}
	h.Step()
	h.hub.SendDue()
	if interval, elapsed := h.hub.TickInterval(), h.world.now-h.lastTick; interval == 0 {
		h.lastTick = h.world.now
	} else if elapsed >= interval {
		h.hub.Tick(h.world.now)
		h.lastTick = h.world.now
	}
	h.hub.SendDue()
	h.collect()
}

func (h *host) kill() {
	h.dead = true
	for _, port := range h.world.ports {
		if port.host == h {
			port.close()
		}
	}
}

// watch checks that a connection is quiet only without requests, since another
// thread may act on that at once.
func (h *host) watch(c *Conn) *Conn {
	if c != nil {
		c.Changed = func() {
			if pending := c.Status().Pending; c.Quiet() && pending > 0 {
				h.world.fatalf("%s ended a connection with %d requests pending", h.name, pending)
			}
		}
	}
	return c
}

func (h *host) record(level slog.Level, text string) {
	h.log = append(h.log, fmt.Sprint(h.world.now, " ", text))
	if level >= slog.LevelWarn {
		h.warnings = append(h.warnings, text)
	}
}
