package wire

// Receive takes a packet from the network, and keeps no reference to it.
func (n *Node) Receive(rail int, packet []byte) {
	traffic := &n.Counters.Packets[rail]
	traffic.BytesReceived += uint64(len(packet))
	traffic.Received++
	switch {
	case len(packet) < HeaderSize || len(packet) > MaxPacket:
		n.Counters.Dropped++
		return
	case packet[0] == greetingPacket:
		n.receiveGreeting(packet)
		return
	}
	h := parseHeader(packet)
	p := n.lastHeard
	if p == nil || p.inKey != h.key {
		if p = n.byKey[h.key]; p != nil {
			n.lastHeard = p
		}
	}
	if p == nil || h.version != p.version || h.kind != framesPacket && h.kind != partPacket && h.kind != ackPacket {
		n.Counters.Dropped++
		return
	}
	if !p.established {
		p.establish()
	}
	p.refused = 0
	p.Acknowledge(h.ack)
	if h.kind != ackPacket {
		n.frameRails, n.newFrameRails = n.frameRails.With(rail), n.newFrameRails.With(rail)
		p.receiveFrames(h.sequence, packet)
	}
}

func (p *Peer) receiveFrames(sequence uint32, packet []byte) {
	n := p.node
	p.Activate()
	p.heardAt = n.now
	if ahead := sequence - p.expected; ahead != 0 {
		p.keepEarly(ahead, packet)
		return
	}
	p.deliver(packet)
	for p.early != nil && p.early[p.expected%maxUnacked] != nil {
		packet, p.early[p.expected%maxUnacked] = p.early[p.expected%maxUnacked], nil
		p.deliver(packet)
		n.bytes.Put(packet)
	}
	if p.ackDue() {
		p.Wake()
	}
}

func (p *Peer) keepEarly(ahead uint32, packet []byte) {
	slot := (p.expected + ahead) % maxUnacked
	if ahead >= maxUnacked || p.early != nil && p.early[slot] != nil {
		p.node.Counters.Dropped++
		p.ackNow = true // a repeat may mean that an acknowledgement was lost
		return
	}
	if p.early == nil {
		p.early = make([][]byte, maxUnacked)
	}
	p.early[slot] = p.node.bytes.Copy(packet)
}

// deliver acts on the frames of the next packet. Only the peer could have put
// a malformed packet in that place, so the stream is beyond repair.
func (p *Peer) deliver(packet []byte) {
	p.expected++
	p.theirsLost = false
	if goesOn := packet[0] == partPacket; goesOn || p.parts != nil {
		p.deliverPart(packet[HeaderSize:], goesOn)
	} else {
		p.deliverFrames(packet[HeaderSize:])
	}
	if p.gone == nil && p.packets.Len() > maxQueued && p.packets.Len() > maxQueued+p.session.Requests()*p.packetsPerFrame() {
		p.drop(p.Failure(Violation, "keeps sending frames without reading the answers"), nil)
	}
}

func (p *Peer) deliverPart(part []byte, goesOn bool) {
	if p.parts == nil {
		p.parts = p.node.bytes.Get(MaxFrame)
	}
	if len(p.parts)+len(part) > MaxFrame {
		p.drop(p.Failure(Violation, "sent a frame that is too large"), nil)
		return
	}
	if p.parts = append(p.parts, part...); !goesOn {
		frames := p.parts
		p.parts = nil
		p.deliverFrames(frames)
		p.node.bytes.Put(frames)
	}
}

func (p *Peer) deliverFrames(frames []byte) {
	r := &p.node.reader
	for *r = (Reader{rest: frames}); len(r.rest) > 0 && p.gone == nil; {
		if kind := r.Uint8(); kind == goodbyeFrame {
			p.sendAck()
			p.drop(p.Failure(PeerClosed, "has shut down"), nil)
		} else if !p.session.Deliver(kind, r) {
			p.node.Counters.Dropped++
			p.drop(p.Failure(Violation, "sent a frame that is malformed or out of place"), nil)
		}
	}
}

// packetsPerFrame is the most that one frame is split into.
func (p *Peer) packetsPerFrame() int { return MaxFrame/(p.maxPacket-HeaderSize) + 1 }
