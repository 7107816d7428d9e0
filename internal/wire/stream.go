package wire

import (
	"time"

	"github.com/weft/weft/internal/base/queue"
)

// stream makes the frames between two peers reliable and ordered. Frames are
// batched into numbered packets, which are kept until acknowledged. There is
// no retransmission timer: a packet is sent again when the answer to a later
// heartbeat shows that it was lost, so a frozen peer is never flooded.
type stream struct {
	packets  queue.Deque[packet] // not yet acknowledged; the first has the number acked
	acked    uint32
	sent     int    // how many of packets are on their way
	handed   uint32 // the first number that was never handed to the network
	hurry    bool   // the last packet leaves now, and does not wait for more frames
	awaited  bool   // the session wants to hear when packets are handed over
	backlog  bool   // the session wants to be woken when packets are acknowledged
	lastData uint32 // one past the latest packet that a stop should wait for; see Linger

	expected uint32   // the next number to deliver
	told     uint32   // the value of expected that was last sent in a header
	implied  uint32   // told, or further if a piece has acknowledged more since; see Imply
	ackNow   bool     // an acknowledgement leaves at the end of this turn
	early    [][]byte // packets that arrived ahead of the expected one
	parts    []byte   // the start of a frame that is larger than a packet

	// A lazy frame or an acknowledgement waits to share a packet with something urgent. These mark
	// what was waiting at the last tick, which leaves alone if it still is at the next.
	lazyPacket, lazyAck mark

	headSince  time.Duration // since when the head, the oldest unacknowledged packet, has been that
	headLosses int           // how often heartbeats have shown it to be lost
	wasBlocked bool
	leftAt     time.Duration // when goodbye was said
	goodbye    bool
}

// mark remembers a sequence number from one tick to the next.
type mark struct {
	set    bool
	number uint32
}

// lasts tells whether something is due now, and was due with the same number at the previous
// call.
func (m *mark) lasts(due bool, number uint32) bool {
	was := *m
	*m = mark{due, number}
	return due && was == *m
}

type packet struct {
	bytes []byte
	kind  uint8
	ends  bool   // it carries part of a large frame, so no other frame may be added
	probe uint32 // the latest probe when it was sent
}

// Urgency says when a frame leaves.
type Urgency bool

const (
	// Urgent frames leave at the end of the turn.
	Urgent Urgency = true
	// Lazy frames ride with the next urgent one, or leave within two ticks.
	Lazy Urgency = false
)

// goodbyeFrame is the one kind of frame that is not a session's.
const goodbyeFrame = 0

const (
	firstPacketRoom = 512
	ackEvery        = maxUnacked / 4
	// goodbyePatience is how long closes and a goodbye, without data, are worth waiting for.
	goodbyePatience = 300 * time.Millisecond
)

// Reserve returns the packet that takes the next frame, with room to append
// size bytes, at most MaxFrame or [Peer.PacketRoom]. Pass the result to Commit.
func (p *Peer) Reserve(size int) []byte {
	pool, count := &p.node.bytes, p.packets.Len()
	if count == 0 {
		p.headSince = p.node.now
	} else if !before(p.acked+uint32(count-1), p.handed) {
		last := p.packets.At(count - 1)
		if need := len(last.bytes) + size; need <= p.maxPacket && !last.ends {
			if need > cap(last.bytes) {
				grown := append(pool.Get(need), last.bytes...)
				pool.Put(last.bytes)
				last.bytes = grown
			}
			return last.bytes
		}
	}
	bytes := pool.Get(max(HeaderSize+size, firstPacketRoom))[:HeaderSize]
	p.packets.Push(packet{bytes: bytes, kind: framesPacket})
	return bytes
}

// Commit adds the frame that has been appended to what Reserve returned. Its
// first byte, its kind, must not be 0.
func (p *Peer) Commit(bytes []byte, urgency Urgency) {
	last := p.packets.At(p.packets.Len() - 1)
	if last.bytes = bytes; len(bytes) > p.maxPacket {
		p.split(last)
	}
	p.hurry = p.hurry || bool(urgency)
	p.Activate()
	if p.hurry || p.packets.Len()-p.sent > 1 {
		p.Wake()
	}
}

// split spreads the last packet, which holds one large frame, over several.
func (p *Peer) split(last *packet) {
	rest := last.bytes[p.maxPacket:]
	last.bytes, last.kind = last.bytes[:p.maxPacket], partPacket
	for len(rest) > 0 {
		size, kind := len(rest), uint8(framesPacket)
		if room := p.maxPacket - HeaderSize; size > room {
			size, kind = room, partPacket
		}
		bytes := p.node.bytes.Get(HeaderSize + size)[:HeaderSize]
		p.packets.Push(packet{bytes: append(bytes, rest[:size]...), kind: kind, ends: true})
		rest = rest[size:]
	}
}

// PacketRoom returns the size of the largest frame that fits in one packet.
func (p *Peer) PacketRoom() int { return p.maxPacket - HeaderSize }

// Backlogged tells whether at least so many packets are unacknowledged. If so, the session's
// SendDue is called again at the next acknowledgement.
func (p *Peer) Backlogged(packets int) bool {
	p.backlog = p.packets.Len() >= packets
	return p.backlog
}

// Position returns the place in the stream just behind the latest frame.
func (p *Peer) Position() uint32 { return p.acked + uint32(p.packets.Len()) }

// Handed tells whether all frames up to a position are with the network.
func (p *Peer) Handed(position uint32) bool { return !before(p.handed, position) }

// Hurry makes every frame so far urgent, and has the session told when they leave.
func (p *Peer) Hurry() {
	p.hurry, p.awaited = true, true
	p.Wake()
}

// Linger marks the frames so far as ones that a stop should wait for, because a
// caller has been told that its message is on its way.
func (p *Peer) Linger() { p.lastData = p.Position() }

// SendFrames sends the packets that are due, and tells whether the network pushed back.
func (p *Peer) SendFrames() (blocked bool) {
	if !p.established {
		return false
	}
	// If an acknowledgement has to leave anyway, the lazy frames go with it.
	p.hurry = p.hurry || p.ackDue()
	due := p.packets.Len()
	if !p.hurry && due > 0 && !p.Handed(p.Position()) {
		due--
	}
	for p.sent < min(due, maxUnacked) {
		packet, sequence := p.packets.At(p.sent), p.acked+uint32(p.sent)
		if blocked = !p.transmit(packet.kind, sequence, packet.bytes); blocked {
			break
		}
		packet.probe = p.probe
		p.sent++
		if sequence == p.handed {
			p.handed++
		} else {
			p.node.Counters.Resent++
		}
	}
	p.hurry = p.hurry && p.handed != p.Position()
	if p.awaited {
		p.awaited = p.hurry
		p.session.Handed()
	}
	if !blocked && p.ackDue() {
		blocked = !p.sendAck()
	}
	return blocked
}

func (p *Peer) owesAck() bool { return p.ackNow || p.told != p.expected }
func (p *Peer) ackDue() bool  { return p.ackNow || p.expected-p.implied >= ackEvery }

func (p *Peer) sendAck() bool {
	n := p.node
	n.scratch = append(n.scratch[:0], make([]byte, HeaderSize)...)
	return p.transmit(ackPacket, 0, n.scratch)
}

// transmit tells whether the packet has left. One that the network fails counts
// as sent and lost.
func (p *Peer) transmit(kind uint8, sequence uint32, bytes []byte) bool {
	h := header{kind, p.version, p.outKey, sequence, p.expected}
	h.put(bytes)
	if !p.paths[p.rail].send(bytes) {
		return false
	}
	p.told, p.implied, p.ackNow = p.expected, p.expected, false
	return true
}

func (p *Peer) tickStream() {
	if p.wasBlocked {
		p.blockedTicks++
	}
	p.ackNow = p.lazyAck.lasts(p.owesAck(), p.implied) || p.ackNow
	p.hurry = p.lazyPacket.lasts(p.handed != p.Position(), p.handed) || p.hurry
	p.greetNow = p.owesGreetings
	if p.hurry || p.ackNow || p.wasBlocked || p.greetNow {
		p.Wake()
	}
}

// resend sends every unacknowledged packet again.
func (p *Peer) resend() {
	p.sent, p.blockedTicks = 0, 0
	p.Wake()
}

// Acknowledge notes that the peer has all frames up to a position. Package flow calls it too: a
// piece that lands proves that its offer arrived, which saves an acknowledgement.
func (p *Peer) Acknowledge(position uint32) {
	if position-p.acked-1 >= p.handed-p.acked || p.gone != nil {
		return
	}
	for ; p.acked != position; p.acked++ {
		p.node.bytes.Put(p.packets.Pop().bytes)
		p.sent = max(p.sent-1, 0)
	}
	p.lastAnswer, p.headSince, p.headLosses = p.node.now, p.node.now, 0
	if p.backlog || p.sent < p.packets.Len() && (p.hurry || p.packets.Len()-p.sent > 1) {
		p.blockedTicks, p.backlog = 0, false
		p.Wake()
	}
}

// Delivered returns the position of the peer's stream behind the frame that is being delivered.
func (p *Peer) Delivered() uint32 { return p.expected }

// Imply is the sender's side of that saving. It notes that a piece is on its way which will
// acknowledge the peer's stream up to a position, so that no packet need do so.
func (p *Peer) Imply(position uint32) {
	if position-p.implied <= p.expected-p.implied {
		p.implied = position
	}
}

func (p *Peer) sayGoodbye() {
	if !p.established {
		p.drop(p.Failure(Stopped, "was never reached"), nil)
		return
	}
	p.goodbye, p.leftAt = true, p.node.now
	p.Commit(append(p.Reserve(1), goodbyeFrame), Urgent)
}

// undelivered tells whether a frame that Linger marked is still unacknowledged.
func (p *Peer) undelivered() bool { return p.lastData-p.acked-1 < uint32(p.packets.Len()) }

// owedDelivery tells whether a node that is leaving should still wait for this peer.
func (p *Peer) owedDelivery() bool {
	return p.goodbye && p.packets.Len() > 0 && (p.undelivered() || p.node.now-p.leftAt < goodbyePatience)
}

func (p *Peer) discardStream() {
	for p.packets.Len() > 0 {
		p.node.bytes.Put(p.packets.Pop().bytes)
	}
	p.early, p.sent = nil, 0
}
