package wire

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

const headerSize = 18

func (h *header) put(b []byte) {
	_ = b[headerSize-1]
	b[0], b[1] = h.kind, h.version
	order.PutUint64(b[2:], h.key)
	order.PutUint32(b[10:], h.sequence)
	order.PutUint32(b[14:], h.ack)
}

func parseHeader(b []byte) header {
	_ = b[headerSize-1]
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

	rail      uint8
	probe     uint32 // if not 0, the sender wants this echoed
	fromScout bool
	deaf      bool      // the sender has heard nothing on this rail for a while
	echoes    [2]uint32 // the latest probes heard on this rail, by the port that sent them

	process, credit     uint32
	maxPacket, maxPiece uint32
	host                []byte
	railCount           int
	rails               [MaxRails]struct {
		address []byte
		speed   uint32
	}
}

func (g *greeting) append(b []byte) []byte {
	b = append(b, greetingPacket, g.oldest, g.newest)
	for _, field := range [...]uint64{g.toSecret, g.incarnation, g.secret, g.token, g.echoToken} {
		b = order.AppendUint64(b, field)
	}
	for _, field := range [...]uint32{g.serial, g.ack, g.probe, g.echoes[0], g.echoes[1],
		g.process, g.credit, g.maxPacket, g.maxPiece} {
		b = order.AppendUint32(b, field)
	}
	b = append(b, g.rail, flag(g.fromScout), flag(g.deaf), byte(len(g.host)))
	b = append(append(b, g.host...), byte(g.railCount))
	for _, rail := range g.rails[:g.railCount] {
		b = append(append(b, byte(len(rail.address))), rail.address...)
		b = order.AppendUint32(b, rail.speed)
	}
	return b
}

// The least that a peer may state as its largest packet and piece.
const (
	leastPacket = 512
	leastPiece  = 1024
)

// parse fills g with slices of the packet.
func (g *greeting) parse(packet []byte) bool {
	r := reader{rest: packet[1:]}
	g.oldest, g.newest = r.uint8(), r.uint8()
	for _, field := range [...]*uint64{&g.toSecret, &g.incarnation, &g.secret, &g.token, &g.echoToken} {
		*field = r.uint64()
	}
	for _, field := range [...]*uint32{&g.serial, &g.ack, &g.probe, &g.echoes[0], &g.echoes[1],
		&g.process, &g.credit, &g.maxPacket, &g.maxPiece} {
		*field = r.uint32()
	}
	g.rail, g.fromScout, g.deaf, g.host = r.uint8(), r.uint8() != 0, r.uint8() != 0, r.text()
	g.railCount = r.railCount()
	for i := range g.railCount {
		g.rails[i].address, g.rails[i].speed = r.text(), r.uint32()
	}
	return !r.bad && int(g.rail) < g.railCount && g.token != 0 &&
		g.maxPacket >= leastPacket && g.maxPiece >= leastPiece
}
