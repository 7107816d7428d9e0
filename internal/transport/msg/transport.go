// Package msg is the transport for networks that have connections: verbs and
// TCP, through libfabric's FI_EP_MSG. The domain opens it, and packages wire and
// flow use it through [transport.Transport].
//
// Each rail has one listener, one completion queue and one pool of buffers for
// as long as the domain lives. Connections share them, and are dialled at first use:
//
//   - one for the packets between two rails, in both directions (path.go);
//   - one for the pieces that a link sends, which names the peer's port (port.go);
//   - one from a rail to itself, for reading GPU memory back (readback.go).
//
// So packets never wait behind pieces, and a fence closes the connections of one
// link and touches no other peer. Read rail.go first, and then conn.go.
package msg

import (
	"errors"
	"time"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const (
	// A packet costs several system calls on a socket, so there it is larger.
	maxPacket       = 16 << 10
	maxSocketPacket = 32 << 10
	depth           = 1024
	// A piece is the unit of progress, so it is smaller where a link may be slow.
	maxPiece       = 4 << 20
	maxSocketPiece = 1 << 20
)

type connections struct {
	config ofi.Config
	traits transport.Traits
	rails  []*rail
	born   time.Time
}

// Open starts to listen on each NIC, which must have fabric.Traits.Dials.
func Open(config ofi.Config) (transport.Transport, error) {
	t := &connections{config: config, traits: traitsOf(config), born: time.Now()}
	for index := range config.NICs {
		r, err := openRail(t, index)
		if err != nil {
			return nil, errors.Join(err, t.Close())
		}
		t.rails = append(t.rails, r)
	}
	return t, nil
}

func packetSize(nic *fabric.NIC) int {
	if nic.TCP() {
		return maxSocketPacket
	}
	return maxPacket
}

func traitsOf(config ofi.Config) transport.Traits {
	first := config.NICs[0]
	longest := uint64(maxPiece)
	if first.TCP() {
		longest = maxSocketPiece
	}
	for _, nic := range config.NICs {
		longest = min(longest, nic.Traits.MaxWrite)
	}
	tagged := config.Tagged && first.Traits.Tagged
	return transport.Traits{
		Provider:  first.Provider,
		Tagged:    tagged,
		TagBits:   first.Traits.TagBits,
		MaxPacket: packetSize(first),
		MaxPiece:  uint32(longest),
		Depth:     depth,
		// A write on verbs takes a posted receive, and its NIC retries until there is
		// one. The queue has a place for each receive, so it cannot be overrun.
		LandingRoom:  0,
		Lengths:      ofi.TellsLengths(&first.Traits),
		EndsEarly:    !first.Traits.EndsAtDelivery,
		Receipts:     first.TCP(),
		Sockets:      first.TCP(),
		NeedsSources: first.Traits.LocalMR,
		NeedsTargets: first.Traits.LocalMR || !tagged,
	}
}

func (t *connections) Traits() transport.Traits { return t.traits }

func (t *connections) Rails() []transport.Rail {
	rails := make([]transport.Rail, len(t.rails))
	for i, r := range t.rails {
		rails[i] = transport.Rail{Name: r.nic.Name, Speed: uint32(r.nic.Speed / 1e6), Address: r.address}
	}
	return rails
}

func (t *connections) Link(rail int, address string, events transport.LinkEvents) transport.Link {
	l := &link{events: events, path: t.rails[rail].pathTo(address)}
	l.path.join(l)
	l.port.open(l.path)
	return l
}

func (t *connections) ReadBack(rail int, op uint32, from transport.Target) error {
	return t.rails[rail].readBack(op, from)
}

func (t *connections) FormatAddress(address string) string {
	return t.config.NICs[0].FormatAddress([]byte(address))
}

func (t *connections) Step() (busy bool) {
	now := t.now()
	for _, r := range t.rails {
		busy = r.step(now) || busy
	}
	return busy
}

// Tick has nothing to do. Timers start in sends and in events, when nobody may
// be ticking, and none is urgent. So Step runs them, and Arm asks to doze meanwhile.
func (t *connections) Tick(time.Duration) (ticking bool) { return false }

func (t *connections) Arm(fds []int) ([]int, transport.Rest) {
	rest := transport.Block
	for _, r := range t.rails {
		fds, rest = append(fds, r.hub.EventFD()), max(rest, r.arm())
	}
	return fds, rest
}

func (t *connections) Close() (err error) {
	for _, r := range t.rails {
		err = errors.Join(err, r.undo.Unwind())
	}
	t.rails = nil
	return err
}

func (t *connections) now() time.Duration { return time.Since(t.born) }

// link is one peer's use of a path, and the port for its pieces.
type link struct {
	events transport.LinkEvents
	path   *path
	port   port
}

func (l *link) Send(packet []byte) error { return l.path.send(packet) }
func (l *link) Renew()                   { l.path.renew() }
func (l *link) Port() transport.Port     { return &l.port }
func (l *link) Aim(address string)       { l.port.aim(address) }

func (l *link) Write(piece transport.Piece, to transport.Target, data uint32) error {
	word := ofi.WriteData(&l.path.rail.nic.Traits, data, piece.Length)
	return l.port.send(piece.Op, operation{verb: write, stage: l.firstStage(piece), buffer: ofi.Buffer(piece), target: to, word: word})
}

func (l *link) SendTagged(piece transport.Piece, tag uint64) error {
	return l.port.send(piece.Op, operation{verb: sendTagged, stage: l.firstStage(piece), buffer: ofi.Buffer(piece), word: tag})
}

func (l *link) RecvTagged(piece transport.Piece, tag uint64) error {
	return l.port.receive(piece.Op, ofi.Buffer(piece), tag)
}

func (l *link) Close() {
	l.port.close()
	l.path.leave(l)
}
