package wire

import "time"

// Wait describes the oldest request of a connection.
type Wait struct {
	Request string // "send" or "receive"
	Tag     uint64
	Size    uint64
	For     time.Duration
	Reason  string
}

// ConnStatus describes a connection to an operator.
type ConnStatus struct {
	Sends   bool
	State   string
	Pending int
	Oldest  *Wait
	Peer    *Peer
}

var stateNames = [...]string{dialing: "connecting", knocking: "connecting", open: "open", draining: "draining", ended: "failed"}

// Status describes the connection.
func (c *Conn) Status() ConnStatus {
	status := ConnStatus{Sends: c.outbound, State: stateNames[c.state], Pending: c.pending + c.held, Peer: c.peer}
	if m, wait := c.oldest(); m != nil {
		status.Oldest = &wait
	}
	return status
}

func (c *Conn) oldest() (oldest *Message, wait Wait) {
	for _, l := range [...]*list{&c.matched, &c.unmatched, &c.buffers, &c.peeks} {
		m := l.first
		for m != nil && m.request == nil {
			m = m.next
		}
		if m == nil || oldest != nil && oldest.since <= m.since {
			continue
		}
		oldest = m
		wait = Wait{Request: "receive", Tag: m.Tag, Size: m.Size, For: c.node.now - m.since, Reason: "the transfer is under way"}
		switch {
		case l == &c.unmatched:
			wait.Reason = "the peer has not posted its receive"
		case !c.outbound && !m.Sized && m.Finished == 0:
			wait.Reason = "the peer has not posted its send"
		}
	}
	if c.outbound {
		wait.Request = "send"
	}
	return oldest, wait
}

// PeerStatus describes a peer to an operator.
type PeerStatus struct {
	Host        string
	Process     uint32
	Address     string
	Incarnation uint64
	Silent      time.Duration // while something waits on it
	Rails       int
	Down        RailSet
	Gone        bool
}

// Status describes the peer.
func (p *Peer) Status() PeerStatus {
	status := PeerStatus{
		Host: p.host, Process: p.process, Incarnation: p.incarnation,
		Address: p.node.network.FormatAddress(p.paths[0].routes[FramePort].Address),
		Rails:   len(p.paths), Down: p.down, Gone: p.gone != nil,
	}
	if p.gone == nil && p.waiting() {
		status.Silent = p.node.now - p.lastAnswer
	}
	return status
}

// Incarnation returns the number by which peers know this node.
func (n *Node) Incarnation() uint64 { return n.incarnation }

// Backlog returns the number of pending connect requests.
func (l *Listener) Backlog() int { return l.backlog.Len() }
