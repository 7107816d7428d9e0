package wire

// frameKind is a frame's first byte. Frames name a connection by the number
// that its sending end gave it, and a receive buffer by its place among all
// that were offered on the connection.
type frameKind uint8

const (
	// From a connection's sending end.
	helloFrame       frameKind = iota + 1 // asks a listener for a connection
	aheadFrame                            // a small message, sent before its offer was seen
	announceFrame                         // a message's tag and size
	fillFrame                             // a small message, for a buffer that was offered
	confirmFrame                          // the receiver's guess at a message's size was right
	hungerFrame                           // says whether small messages are waiting for offers
	senderCloseFrame                      // ends the connection

	// From its receiving end.
	acceptFrame
	offerFrame         // a receive buffer
	rekeyFrame         // an offered buffer's keys, after a data endpoint was replaced
	pullFrame          // asks for one piece, whose receive is posted
	receivedFrame      // a bulk message is whole
	receiverCloseFrame // rejects or ends the connection

	// From peer to peer.
	pauseFrame
	resumeFrame
	goodbyeFrame
)

// Fields have fixed sizes: varints would be a tenth of a small message's cost.
const (
	messageHeaderSize = 1 + 4 + 4 + 8 + 8
	targetSize        = 8 + 8
	longestOffer      = messageHeaderSize + 1 + 4 + 1 + MaxRails*targetSize
	longestReason     = 200
)

// delivery is how an offered buffer can be filled.
type delivery uint8

const (
	eitherWay delivery = iota
	copyOnly           // it is small and not registered
	bulkOnly           // the CPU must not write it
)

// frame holds the fields of any kind of frame. Its slices point into the packet.
type frame struct {
	kind frameKind
	conn uint32
	// buffer is the buffer in question. In an ahead or announce frame it is the
	// first that the message may claim: the sender has matched all earlier ones.
	buffer    uint32
	tag, size uint64
	payload   []byte // or the text of a hello's protocol or a close's reason

	listener uint32 // hello
	failure  Kind   // close
	// set means: in an announce, the sender can copy the message; in a sender's
	// close, no piece is on its way; in a resume, pieces were lost; in a hunger frame, yes.
	set bool

	delivery delivery // offer
	ticket   uint32   // offer
	pull     Pull

	usable    RailSet // pause, resume
	railCount int
	targets   [MaxRails]Target // offer, rekey
	posted    [MaxRails]uint32 // pause
	addresses [MaxRails][]byte // resume
}

func appendStart(b []byte, kind frameKind, conn uint32) []byte {
	return order.AppendUint32(append(b, byte(kind)), conn)
}

func appendMessage(b []byte, kind frameKind, conn, buffer uint32, tag, size uint64) []byte {
	b, h := extend(b, messageHeaderSize)
	h[0] = byte(kind)
	order.PutUint32(h[1:], conn)
	order.PutUint32(h[5:], buffer)
	order.PutUint64(h[9:], tag)
	order.PutUint64(h[17:], size)
	return b
}

func appendTargets(b []byte, targets []Target) []byte {
	b = append(b, byte(len(targets)))
	for _, target := range targets {
		b = order.AppendUint64(order.AppendUint64(b, target.Address), target.Key)
	}
	return b
}

func appendPull(b []byte, conn, buffer uint32, pull Pull) []byte {
	b = appendMessage(b, pullFrame, conn, buffer, pull.Tag, pull.Offset)
	return append(order.AppendUint32(b, pull.Length), byte(pull.Rail), flag(pull.Guess))
}

// parse reads the next frame, and sets only the fields of its kind.
func (f *frame) parse(r *reader) bool {
	switch f.kind = frameKind(r.uint8()); f.kind {
	case aheadFrame, fillFrame:
		f.parseMessage(r)
		f.payload = r.take(f.size)
	case announceFrame:
		f.parseMessage(r)
		f.set = r.uint8() != 0
	case offerFrame:
		f.parseMessage(r)
		f.delivery, f.ticket = delivery(r.uint8()), r.uint32()
		f.parseTargets(r)
	case pullFrame:
		f.parseMessage(r)
		f.pull = Pull{Tag: f.tag, Offset: f.size, Length: r.uint32(), Rail: int(r.uint8()), Guess: r.uint8() != 0}
	case confirmFrame:
		f.parseMessage(r)
	case receivedFrame:
		f.conn, f.buffer = r.uint32(), r.uint32()
	case rekeyFrame:
		f.conn, f.buffer = r.uint32(), r.uint32()
		f.parseTargets(r)
	case helloFrame:
		f.conn, f.listener, f.payload = r.uint32(), r.uint32(), r.text()
	case hungerFrame:
		f.conn, f.set = r.uint32(), r.uint8() != 0
	case acceptFrame:
		f.conn = r.uint32()
	case senderCloseFrame, receiverCloseFrame:
		f.conn, f.failure, f.set, f.payload = r.uint32(), Kind(r.uint8()), r.uint8() != 0, r.text()
	case pauseFrame:
		f.usable, f.railCount = RailSet(r.uint8()), r.railCount()
		for i := range f.railCount {
			f.posted[i] = r.uint32()
		}
	case resumeFrame:
		f.usable, f.set, f.railCount = RailSet(r.uint8()), r.uint8() != 0, r.railCount()
		for i := range f.railCount {
			f.addresses[i] = r.text()
		}
	case goodbyeFrame:
	default:
		return false
	}
	return !r.bad
}

func (f *frame) parseMessage(r *reader) {
	if h := r.take(messageHeaderSize - 1); h != nil {
		f.conn, f.buffer, f.tag, f.size = order.Uint32(h), order.Uint32(h[4:]), order.Uint64(h[8:]), order.Uint64(h[16:])
	}
	if f.size > MaxMessage {
		r.fail()
	}
}

func (f *frame) parseTargets(r *reader) {
	f.railCount = r.railCount()
	for i := range f.railCount {
		if t := r.take(targetSize); t != nil {
			f.targets[i] = Target{Address: order.Uint64(t), Key: order.Uint64(t[8:])}
		}
	}
}
