package rings

import (
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/transport"
)

// Provider names the transport, and its one rail, wherever a NIC's provider and name would stand.
const Provider = "memory"

// Speed is the rail's nominal rate, in Mbit/s.
const Speed = 100_000

const (
	// Pieces move about twice as fast through a large ring. Only a few are large at
	// a time, as a host's ranks may all talk to each other.
	smallRing  = 128 << 10
	largeRing  = 1 << 20
	largeRings = 16

	maxPacket = 16 << 10
	maxPiece  = 4 << 20
	// An operation costs the transport nothing. There are many, so that those which
	// wait on a frozen peer leave enough for the others.
	depth = 4096

	// packetToken is what a ring of packets names. No port has it.
	packetToken = 0

	complaintPeriod = 10 * time.Second
)

// memory is the transport.
type memory struct {
	events      transport.Events
	switchboard *switchboard

	ports     map[uint64]*port // the open ones, by token
	lastToken uint64
	large     int // how many ports have a large ring

	// Step visits these alone, so an idle link costs it nothing but a look at its rings.
	sending  []*port // those with writes that have not ended
	troubled []*link // those with something to report

	complaint     error // for the next step to log
	lastComplaint time.Time
}

// Open returns a transport with one rail, or says why this process cannot use shared memory.
func Open(events transport.Events) (transport.Transport, error) {
	// Rings are made as they are needed, when it is too late to choose the network.
	err := tryRing(largeRing)
	m := &memory{events: events, ports: map[uint64]*port{}}
	if err == nil {
		m.switchboard, err = newSwitchboard(m.admit, m.complain)
	}
	if err != nil {
		return nil, shortage.Explain(err)
	}
	return m, nil
}

func (m *memory) Traits() transport.Traits {
	return transport.Traits{Provider: Provider, MaxPacket: maxPacket, MaxPiece: maxPiece, Depth: depth, Lengths: true}
}

func (m *memory) Rails() []transport.Rail {
	return []transport.Rail{{Name: Provider, Speed: Speed, Address: m.switchboard.Name()}}
}

func (m *memory) Link(_ int, address string, events transport.LinkEvents) transport.Link {
	l := &link{port: port{memory: m}, address: address, listener: events}
	l.open()
	return l
}

// ReadBack has no use, as the receiver's own processor does the copying.
func (m *memory) ReadBack(int, uint32, transport.Target) error { return errors.ErrUnsupported }

func (m *memory) FormatAddress(address string) string {
	quoted := strconv.QuoteToASCII(address)
	return quoted[1 : len(quoted)-1]
}

// admit turns away a ring that was meant for a port which has since been replaced.
func (m *memory) admit(token uint64) sink {
	switch {
	case token == packetToken:
		return m.receive
	case m.ports[token] != nil:
		return (&landing{events: &m.events}).place
	}
	return nil
}

func (m *memory) receive(packet []byte) bool {
	m.events.Received(0, packet)
	return true
}

func (m *memory) Step() (busy bool) {
	// Only trouble that was known before the poll is reported after it. So whatever
	// a peer wrote before it went is delivered ahead of the news that it has gone.
	known := len(m.troubled)
	if known > 0 {
		m.switchboard.knocked = true
		m.switchboard.lookSoon()
	}
	busy = m.switchboard.Poll()
	if len(m.sending) > 0 {
		busy = m.advanceWrites() || busy
	}
	if known > 0 {
		m.reportTrouble(known)
	}
	if m.complaint != nil {
		text := "cannot " + m.complaint.Error()
		m.complaint = nil
		m.events.Log(slog.LevelWarn, text)
	}
	return busy || known > 0 || len(m.troubled) > 0
}

// Tick keeps running while a ring waits to be accepted, since nothing signals
// that this process has a descriptor to spare again.
func (m *memory) Tick(time.Duration) (ticking bool) {
	m.switchboard.lookSoon()
	return m.switchboard.knocked
}

func (m *memory) Arm(fds []int) ([]int, transport.Rest) {
	fd, idle := m.switchboard.Arm()
	for _, p := range m.sending {
		idle = idle && p.arm()
	}
	if !idle || len(m.troubled) > 0 || m.complaint != nil {
		return append(fds, fd), transport.Continue
	}
	return append(fds, fd), transport.Block
}

func (m *memory) Close() error {
	m.switchboard.Close()
	m.sending, m.troubled, m.complaint = nil, nil, nil
	return nil
}

// dial makes a ring to a peer, and names a local shortage as one.
func (m *memory) dial(name string, token uint64, size int) (*writer, error) {
	w, err := m.switchboard.Dial(name, token, size)
	if short := shortage.Of(err); short != nil {
		m.complain(short)
		return nil, short
	}
	return w, err
}

// complain has the next step log a local failure, at most once in a complaintPeriod. The peer sees
// only that its rings close, so this end's log must name the cause.
func (m *memory) complain(err error) {
	if time.Since(m.lastComplaint) < complaintPeriod {
		return
	}
	if short := shortage.Of(err); short != nil {
		err = short
	}
	m.complaint, m.lastComplaint = err, time.Now()
}
