package wire

import "github.com/weft/weft/internal/transport"

// A packet's first byte is its kind.
const (
	framesPacket   = 0xf1 // header, then frames
	ackPacket      = 0xf2 // header alone
	greetingPacket = 0xf3
	partPacket     = 0xf4 // like framesPacket, but its last frame goes on in the next
)

// header starts every packet but a greeting.
type header struct {
	kind, version uint8
	key           uint64 // made of both ends' tokens
	sequence      uint32
	ack           uint32 // the first sequence number that the sender lacks
}

// HeaderSize is where a packet's frames begin.
const HeaderSize = 18

func (h *header) put(b []byte) {
	_ = b[HeaderSize-1]
	b[0], b[1] = h.kind, h.version
	order.PutUint64(b[2:], h.key)
	order.PutUint32(b[10:], h.sequence)
	order.PutUint32(b[14:], h.ack)
}

func parseHeader(b []byte) header {
	_ = b[HeaderSize-1]
	return header{b[0], b[1], order.Uint64(b[2:]), order.Uint32(b[10:]), order.Uint32(b[14:])}
}

// before compares counters that wrap.
func before(a, b uint32) bool { return int32(a-b) < 0 }

// greeting is both the handshake and the heartbeat. It stands outside the
// stream of frames, and says all that a node which has never heard of the
// sender, or has forgotten it, needs in order to answer.
type greeting struct {
	oldest, newest uint8
	toSecret       uint64

	incarnation, secret uint64
	token               uint64 // the sender's for this peer
	serial              uint32 // grows with each token that the sender makes
	echoToken           uint64 // the receiver's, if the sender knows it
	ack                 uint32

	rail     uint8
	probe    uint32 // if not 0, the sender wants this echoed
	echo     uint32 // the latest probe heard on this rail
	activity uint32 // see [Node.Activity]
	deaf     bool   // the sender has heard nothing on this rail for a while
	stuck    uint32 // for how many milliseconds a packet of the sender's has been getting lost

	process, maxPacket uint32
	host               []byte
	railCount          int
	rails              [transport.MaxRails]struct {
		address []byte
		speed   uint32
	}
}

func (g *greeting) append(b []byte) []byte {
	b = append(b, greetingPacket, g.oldest, g.newest)
	for _, field := range [...]uint64{g.toSecret, g.incarnation, g.secret, g.token, g.echoToken} {
		b = order.AppendUint64(b, field)
	}
	for _, field := range [...]uint32{g.serial, g.ack, g.probe, g.echo, g.activity, g.stuck, g.process, g.maxPacket} {
		b = order.AppendUint32(b, field)
	}
	b = append(b, g.rail, Flag(g.deaf), byte(len(g.host)))
	b = append(append(b, g.host...), byte(g.railCount))
	for _, rail := range g.rails[:g.railCount] {
		b = append(append(b, byte(len(rail.address))), rail.address...)
		b = order.AppendUint32(b, rail.speed)
	}
	return b
}

// leastPacket is the least that a peer may state as its largest packet.
const leastPacket = 512

// parse fills g with slices of the packet.
func (g *greeting) parse(packet []byte) bool {
	r := Reader{rest: packet[1:]}
	g.oldest, g.newest = r.Uint8(), r.Uint8()
	for _, field := range [...]*uint64{&g.toSecret, &g.incarnation, &g.secret, &g.token, &g.echoToken} {
		*field = r.Uint64()
	}
	for _, field := range [...]*uint32{&g.serial, &g.ack, &g.probe, &g.echo, &g.activity, &g.stuck, &g.process, &g.maxPacket} {
		*field = r.Uint32()
	}
	g.rail, g.deaf, g.host = r.Uint8(), r.Uint8() != 0, r.Bytes()
	g.railCount = r.railCount()
	for i := range g.railCount {
		g.rails[i].address, g.rails[i].speed = r.Bytes(), r.Uint32()
	}
	return !r.bad && int(g.rail) < g.railCount && g.token != 0 && g.maxPacket >= leastPacket
}
