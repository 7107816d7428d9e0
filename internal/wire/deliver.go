package wire

// Receive takes a packet from the network, and keeps no reference to it.
func (n *Node) Receive(packet []byte) {
	switch {
	case len(packet) < headerSize || len(packet) > MaxPacket:
		n.Counters.Dropped++
		return
	case packet[0] == greetingPacket:
		n.receiveGreeting(packet)
		return
	}
	h := parseHeader(packet)
	p := n.lastHeard
	if p == nil || p.inKey != h.key {
		p = n.byKey[h.key]
	}
	if p == nil || h.version != p.version || h.kind != framesPacket && h.kind != partPacket && h.kind != ackPacket {
		n.Counters.Dropped++
		return
	}
	n.lastHeard = p
	if !p.established {
		p.establish()
	}
	p.acknowledge(h.ack)
	if h.kind != ackPacket {
		p.receiveFrames(h.sequence, packet)
	}
}

func (p *Peer) receiveFrames(sequence uint32, packet []byte) {
	n := p.node
	p.activate()
	p.heardAt = n.now
	if ahead := sequence - p.expected; ahead != 0 {
		p.keepEarly(ahead, packet)
		return
	}
	p.deliver(packet)
	for p.early != nil && p.early[p.expected%window] != nil {
		packet, p.early[p.expected%window] = p.early[p.expected%window], nil
		p.deliver(packet)
		n.pools.freeBytes(packet)
	}
	if p.owesAck >= ackEvery {
		p.markDirty()
	}
}

func (p *Peer) keepEarly(ahead uint32, packet []byte) {
	slot := (p.expected + ahead) % window
	if ahead >= window || p.early != nil && p.early[slot] != nil {
		p.node.Counters.Dropped++
		p.owesAck++ // a repeat may mean that an acknowledgement was lost
		return
	}
	if p.early == nil {
		p.early = make([][]byte, window)
	}
	p.early[slot] = p.node.pools.copyOf(packet)
}

// deliver acts on the frames of the next packet. Only the peer could have put
// a malformed packet in that place, so the stream is beyond repair.
func (p *Peer) deliver(packet []byte) {
	p.expected++
	p.owesAck++
	frames, pools := packet[headerSize:], &p.node.pools
	if goesOn := packet[0] == partPacket; goesOn || p.parts != nil {
		if p.parts == nil {
			p.parts = pools.newBytes(MaxPacket)
		}
		if len(p.parts)+len(frames) > MaxPacket {
			p.drop(p.failure(Violation, "sent a frame that is too large"))
			return
		}
		if p.parts = append(p.parts, frames...); goesOn {
			return
		}
		frames, p.parts = p.parts, nil
		defer pools.freeBytes(frames)
	}
	f := &p.node.frame
	for r := (reader{rest: frames}); len(r.rest) > 0 && p.gone == nil; {
		if !f.parse(&r) || !p.dispatch(f) {
			p.node.Counters.Dropped++
			p.drop(p.failure(Violation, "sent a frame that is malformed or out of place"))
		}
	}
	if p.gone == nil && p.packets.Len() > maxQueued && p.packets.Len() > maxQueued+p.pending*p.packetsPerFrame() {
		p.drop(p.failure(Violation, "keeps sending frames without reading the answers"))
	}
}

// packetsPerFrame is the most that one frame is split into.
func (p *Peer) packetsPerFrame() int { return MaxPacket/(p.maxPacket-headerSize) + 1 }

// dispatch tells whether the frame was legal.
func (p *Peer) dispatch(f *frame) bool {
	switch f.kind {
	case helloFrame:
		return p.onHello(f)
	case aheadFrame, announceFrame, fillFrame, confirmFrame, hungerFrame, senderCloseFrame:
		// Frames for a connection that this end has closed are still on their way.
		c := p.inbound.get(f.conn)
		return c == nil || c.fromSender(f)
	case pullFrame:
		return p.onPull(f)
	case pauseFrame:
		return p.onPause(f)
	case resumeFrame:
		return p.onResume(f)
	case goodbyeFrame:
		p.sendAck()
		p.drop(p.failure(PeerClosed, "has shut down"))
		return true
	default:
		c := p.outbound.get(f.conn)
		return c == nil || c.fromReceiver(f)
	}
}
