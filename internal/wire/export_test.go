package wire

import (
	"fmt"
	"math"
)

// Residue describes what a node still holds, or returns "" if that is nothing.
func (n *Node) Residue() string {
	wantCredit := creditPool
	if n.config.EagerMax < 0 || n.config.DeviceMemory {
		wantCredit = 0
	}
	if len(n.peers)+len(n.byKey)+len(n.active)+len(n.dirty)+n.idle.Len()+n.backlog == 0 && n.creditLeft == wantCredit {
		return ""
	}
	return fmt.Sprintf("peers %d, keys %d, active %d, dirty %d, idle %d, backlog %d, credit %d of %d",
		len(n.peers), len(n.byKey), len(n.active), len(n.dirty), n.idle.Len(), n.backlog, n.creditLeft, wantCredit)
}

// Imbalance describes books that do not add up on a node without connections.
func (n *Node) Imbalance() string {
	for _, p := range n.peers {
		if p.pending != 0 || p.exposed != 0 || p.spent != 0 || p.held.Len() != 0 || p.credit != 0 && p.credit != peerCredit {
			return fmt.Sprintf("pending %d, exposed %d, spent %d, held %d, credit %d", p.pending, p.exposed, p.spent, p.held.Len(), p.credit)
		}
	}
	return ""
}

// NearWrap moves the counters of a quiet, fresh connection close to their wrap.
func NearWrap(sender, receiver *Conn) {
	const start = math.MaxUint32 - 20
	sender.nextBuffer, receiver.nextBuffer = start, start
	for _, p := range []*Peer{sender.peer, receiver.peer} {
		p.acked, p.handed, p.expected = start, start, start
	}
}

// NextPacket wraps frames in the header that the connection's peer expects next.
func (c *Conn) NextPacket(frames []byte) []byte {
	p := c.peer
	packet := append(make([]byte, headerSize), frames...)
	h := header{framesPacket, p.version, p.inKey, p.expected, p.acked}
	h.put(packet)
	return packet
}

// HeaderSize is where a packet's frames begin.
const HeaderSize = headerSize
