package wire_test

import (
	"cmp"
	"container/heap"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/weft/weft/internal/transfer"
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
	protocol string
	wideData bool
	eagerMax int
	device   bool // receives are out of the CPU's reach
	depth    int
}

var (
	rdma     = traits{protocol: transfer.RDMA, wideData: true, eagerMax: 2000, depth: 64}
	sendRecv = traits{protocol: transfer.SendRecv, eagerMax: 2000, depth: 64}
)

func eachProtocol(t *testing.T, test func(*testing.T, traits)) {
	for _, tr := range []traits{rdma, sendRecv} {
		t.Run(tr.protocol, func(t *testing.T) { test(t, tr) })
	}
}

// weather is how the network treats what crosses it.
type weather struct {
	loss, repeat, again float64 // probabilities
	delay               time.Duration
}

// world is some hosts, a network and a clock, all driven by one seed.
type world struct {
	t       testing.TB
	seed    uint64
	rand    *rand.Rand
	now     time.Duration
	weather weather
	hosts   []*host
	flows   []*flow

	events    eventQueue
	lastEvent int
	frames    map[string]*host     // by address
	data      map[string]*dataPort // those that are open
	cuts      map[link]bool
	resets    map[link]int
	backedOff map[link]time.Duration // until when a frame endpoint's connection stays silent
	tap       func(to *host, packet []byte)
}

// link is one direction of one rail between two hosts.
type link struct{ from, to, rail int }

func newWorld(t testing.TB, seed uint64) *world {
	return &world{t: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)),
		frames: map[string]*host{}, data: map[string]*dataPort{},
		cuts: map[link]bool{}, resets: map[link]int{}, backedOff: map[link]time.Duration{}}
}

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
	for len(w.events) > 0 && w.events[0].at <= w.now {
		heap.Pop(&w.events).(event).run()
	}
	for _, f := range w.flows {
		f.advance()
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

// cut silences a rail between two hosts in one direction. As with TCP, the frame
// endpoint's connection stays silent for about as long again afterwards.
func (w *world) cut(l link) (restore func()) {
	w.cuts[l] = true
	since := w.now
	return func() {
		delete(w.cuts, l)
		w.backedOff[l] = 2*w.now - since
	}
}

func (w *world) cutBoth(a, b *host, rail int) (restore func()) {
	there, back := w.cut(link{a.index, b.index, rail}), w.cut(link{b.index, a.index, rail})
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
	w.flows = nil
	for _, h := range w.hosts {
		if imbalance := h.node.Imbalance(); imbalance != "" && !h.dead {
			w.fatalf("%s: %s", h.name, imbalance)
		}
	}
	for _, h := range w.hosts {
		if !h.dead {
			w.until(time.Minute, h.name+" comes to rest", func() bool { return h.node.TickInterval() == 0 })
		}
	}
	for _, h := range w.hosts {
		if residue := h.node.Residue(); !h.dead && (residue != "" || h.routes != 0 || h.mover.Expecting()) {
			w.fatalf("%s still holds %d routes, %s; expecting: %v", h.name, h.routes, residue, h.mover.Expecting())
		}
	}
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

// host is one node, with what an endpoint would give it.
type host struct {
	world     *world
	index     int
	name      string
	traits    traits
	maxPacket int
	node      *wire.Node
	mover     *transfer.Mover

	frozen, dead bool
	lastTick     time.Duration
	inbox        [][]byte
	ports        []*dataPort
	scouts       []bool
	routes       int // resolved and not forgotten, on frame endpoints
	refuseReopen bool

	requests  map[uint32]*request
	lastToken uint32
	log       []string
	warnings  []string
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
		scouts: make([]bool, len(speeds)), ports: make([]*dataPort, len(speeds)), requests: map[uint32]*request{}, lastTick: w.now}
	var rails []wire.Rail
	for i, speed := range speeds {
		address := fmt.Sprintf("frames%d.%d", place, i)
		w.frames[address] = h
		rails = append(rails, wire.Rail{Name: fmt.Sprint("nic", i), Speed: speed, Frames: address, Data: h.openData(i)})
	}
	h.mover = transfer.New(transfer.Config{Network: h, Protocol: tr.protocol, Rails: len(rails), Depth: tr.depth, WideData: tr.wideData, TagBits: 16})
	h.node = wire.NewNode(wire.Config{Network: h, Observer: h, NewCarrier: h.mover.NewCarrier, Random: w.rand.Uint64,
		Host: h.name, Process: uint32(1000 + h.index), Provider: "sim", Protocol: tr.protocol, Rails: rails,
		MaxPacket: h.maxPacket, MaxPiece: 24 << 10, EagerMax: tr.eagerMax, DeviceMemory: tr.device, Scouts: true, Attentive: w.chance(0.5), PeerTimeout: cmp.Or(tr.timeout, peerTimeout)})
	w.hosts = append(w.hosts, h)
	return h
}

func (h *host) running() bool { return !h.frozen && !h.dead }

func (h *host) turn() {
	if !h.running() {
		return
	}
	h.node.StartTurn()
	inbox := h.inbox
	h.inbox = nil
	for _, packet := range inbox {
		h.node.Receive(packet)
	}
	for _, port := range h.ports {
		port.poll()
	}
	if interval, elapsed := h.node.TickInterval(), h.world.now-h.lastTick; interval == 0 {
		h.lastTick = h.world.now
	} else if elapsed >= interval {
		h.node.Tick(elapsed)
		h.lastTick = h.world.now
	}
	h.node.Flush()
}

func (h *host) kill() {
	h.dead = true
	for _, port := range h.ports {
		port.close()
	}
}

func (h *host) Filled(token uint32, index int, size, tag uint64) {
	b := h.requests[token].buffers[index]
	b.length, b.tag = int(size), tag
}

func (h *host) Finished(token uint32, err *wire.Error) {
	r := h.requests[token]
	if r == nil {
		h.world.fatalf("%s finished request %d twice", h.name, token)
		return
	}
	delete(h.requests, token)
	r.done, r.err = true, err
	for _, b := range r.buffers {
		b.lent = false
	}
}

// Another thread may act on the end of a connection at once.
func (h *host) Changed(c *wire.Conn) {
	if pending := c.Status().Pending; c.Ended() && pending > 0 {
		h.world.fatalf("%s ended a connection with %d requests pending", h.name, pending)
	}
}

func (h *host) Knocked(*wire.Listener) {}

func (h *host) Log(level slog.Level, text string) {
	h.log = append(h.log, fmt.Sprint(h.world.now, " ", text))
	if level >= slog.LevelWarn {
		h.warnings = append(h.warnings, text)
	}
}
