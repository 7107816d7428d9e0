package wire

import (
	"time"

	"github.com/weft/weft/internal/queue"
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
	hurry    bool   // the last packet does not wait for the next tick
	held     queue.Deque[heldRequest]
	lastData uint32 // one past the latest packet with a message in it

	expected uint32   // the next number to deliver
	early    [][]byte // whole packets
	parts    []byte   // of a frame that is larger than a packet
	owesAck  int      // packets received since the last acknowledgement

	wasBlocked bool
	leftAt     time.Duration // when goodbye was said
	goodbye    bool
}

type packet struct {
	bytes []byte
	kind  uint8
	ends  bool   // it ends a large frame, and takes no other
	probe uint32 // the latest probe when it was sent
}

// heldRequest is finished, but for a frame that is not yet with the network.
type heldRequest struct {
	conn     *Conn
	token    uint32
	sequence uint32
}

type urgency bool

const (
	urgent urgency = true
	lazy   urgency = false // rides with the next urgent frame, or goes at the next tick
)

const (
	firstPacketRoom = 512
	ackEvery        = window / 4
	// goodbyePatience is how long closes and a goodbye, without data, are worth waiting for.
	goodbyePatience = 300 * time.Millisecond
)

// reserve returns the packet that takes the next frame, with room to append
// size bytes. Pass the result to commit.
func (p *Peer) reserve(size int) []byte {
	pools := &p.node.pools
	if count := p.packets.Len(); count > 0 && !before(p.acked+uint32(count-1), p.handed) {
		last := p.packets.At(count - 1)
		need := len(last.bytes) + size
		if need <= p.maxPacket && !last.ends {
			if need > cap(last.bytes) {
				grown := append(pools.newBytes(need), last.bytes...)
				pools.freeBytes(last.bytes)
				last.bytes = grown
			}
			return last.bytes
		}
	}
	bytes := pools.newBytes(max(headerSize+size, firstPacketRoom))[:headerSize]
	p.packets.Push(packet{bytes: bytes, kind: framesPacket})
	return bytes
}

func (p *Peer) commit(bytes []byte, urgency urgency) {
	last := p.packets.At(p.packets.Len() - 1)
	if last.bytes = bytes; len(bytes) > p.maxPacket {
		p.split(last)
	}
	p.hurry = p.hurry || bool(urgency)
	p.activate()
	if p.hurry || p.packets.Len()-p.sent > 1 {
		p.markDirty()
	}
}

// split spreads the last packet, which holds one large frame, over several.
func (p *Peer) split(last *packet) {
	rest := last.bytes[p.maxPacket:]
	last.bytes, last.kind = last.bytes[:p.maxPacket], partPacket
	for len(rest) > 0 {
		size, kind := len(rest), uint8(framesPacket)
		if room := p.maxPacket - headerSize; size > room {
			size, kind = room, partPacket
		}
		bytes := p.node.pools.newBytes(headerSize + size)[:headerSize]
		p.packets.Push(packet{bytes: append(bytes, rest[:size]...), kind: kind, ends: true})
		rest = rest[size:]
	}
}

func (p *Peer) nextSequence() uint32 { return p.acked + uint32(p.packets.Len()) }

// hold finishes a request once all frames so far are with the network.
func (p *Peer) hold(c *Conn, token uint32) {
	if p.handed == p.nextSequence() {
		c.finish(token, nil)
		return
	}
	c.held++
	p.held.Push(heldRequest{c, token, p.nextSequence() - 1})
	p.hurry = true
	p.markDirty()
}

// sendPackets tells whether the network pushed back.
func (p *Peer) sendPackets() (blocked bool) {
	// Frames that wait for a ride may as well go with an acknowledgement.
	p.hurry = p.hurry || p.owesAck >= ackEvery
	due := p.packets.Len()
	if !p.hurry && due > 0 && !before(p.nextSequence()-1, p.handed) {
		due--
	}
	for p.sent < min(due, window) {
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
	p.hurry = p.hurry && p.handed != p.nextSequence()
	for p.held.Len() > 0 && before(p.held.At(0).sequence, p.handed) {
		done := p.held.Pop()
		done.conn.held--
		done.conn.finish(done.token, nil)
	}
	if !blocked && p.owesAck >= ackEvery {
		blocked = !p.sendAck()
	}
	return blocked
}

func (p *Peer) sendAck() bool {
	n := p.node
	n.scratch = append(n.scratch[:0], make([]byte, headerSize)...)
	return p.transmit(ackPacket, 0, n.scratch)
}

// transmit tells whether the packet has left. One that the network fails counts
// as sent and lost.
func (p *Peer) transmit(kind uint8, sequence uint32, bytes []byte) bool {
	h := header{kind, p.version, p.outKey, sequence, p.expected}
	h.put(bytes)
	if !p.sendOn(p.rail, p.paths[p.rail].port, bytes) {
		return false
	}
	p.owesAck = 0
	return true
}

func (p *Peer) tickStream() {
	if p.wasBlocked {
		p.blockedTicks++
	}
	if p.owesAck > 0 {
		p.owesAck = ackEvery
	}
	p.hurry = p.handed != p.nextSequence()
	p.greetNow = p.owesGreetings
	if p.hurry || p.owesAck > 0 || p.wasBlocked || p.greetNow {
		p.markDirty()
	}
}

// resend sends every unacknowledged packet again.
func (p *Peer) resend() {
	p.sent, p.blockedTicks = 0, 0
	p.markDirty()
}

func (p *Peer) acknowledge(ack uint32) {
	if !before(p.acked, ack) || before(p.handed, ack) {
		return
	}
	for ; p.acked != ack; p.acked++ {
		p.node.pools.freeBytes(p.packets.Pop().bytes)
		p.sent = max(p.sent-1, 0)
	}
	p.lastAnswer = p.node.now
	if p.sent < p.packets.Len() && (p.hurry || p.packets.Len()-p.sent > 1) {
		p.blockedTicks = 0
		p.markDirty()
	}
}

func (p *Peer) sayGoodbye() {
	if !p.established {
		p.drop(p.failure(Stopped, "was never reached"))
		return
	}
	p.goodbye, p.leftAt = true, p.node.now
	p.commit(append(p.reserve(1), byte(goodbyeFrame)), urgent)
}

func (p *Peer) undelivered() bool { return p.lastData-p.acked-1 < uint32(p.packets.Len()) }

func (p *Peer) owedDelivery() bool {
	return p.goodbye && p.packets.Len() > 0 && (p.undelivered() || p.node.now-p.leftAt < goodbyePatience)
}

func (p *Peer) discardStream() {
	for p.packets.Len() > 0 {
		p.node.pools.freeBytes(p.packets.Pop().bytes)
	}
	p.early, p.sent = nil, 0
}
