package flow

import (
	"fmt"
	"iter"
	"log/slog"
	"time"
)

// slowRequest is how long a request waits on a live peer before it is logged.
const slowRequest = time.Minute

// Wait describes the oldest request of a connection.
type Wait struct {
	Request string // "send", "receive", "attach", "put" or "get"
	Tag     uint64
	Size    uint64
	For     time.Duration
	Reason  string
}

// Status describes a connection to an operator.
type Status struct {
	Sends   bool
	State   string
	Pending int
	Oldest  *Wait
}

var stateNames = [...]string{dialing: "connecting", unaccepted: "connecting", open: "open", draining: "draining", ended: "failed"}

var roleNames = [...]string{attachRole: "attach", putRole: "put", getRole: "get"}

// Status describes the connection.
func (c *Conn) Status() Status {
	status := Status{Sends: c.outbound, State: stateNames[c.state], Pending: c.pending}
	if m := c.oldest(); m != nil {
		status.Oldest = c.describe(m)
	}
	return status
}

// requests yields the records of the connection's pending sends or receives.
func (c *Conn) requests() iter.Seq[*message] {
	return func(yield func(*message) bool) {
		lists := []*list{&c.matched, &c.posted.list}
		if c.outbound && c.touchable > 0 {
			lists = append(lists, &c.session.sends)
		}
		if c.sided != nil {
			lists = append(lists, &c.sided.queued)
		}
		for _, l := range lists {
			for m := l.first; m != nil; m = m.newer {
				if m.conn == c && m.request != nil && !yield(m) {
					return
				}
			}
		}
	}
}

func (c *Conn) oldest() (oldest *message) {
	if c.pending == 0 {
		return nil
	}
	for m := range c.requests() {
		if oldest == nil || m.since < oldest.since {
			oldest = m
		}
	}
	return oldest
}

func (c *Conn) describe(m *message) *Wait {
	wait := Wait{Request: "receive", Tag: m.tag, Size: m.size, For: c.hub.node.Now() - m.since, Reason: "the transfer is under way"}
	if c.outbound {
		wait.Request, wait.Size = "send", m.length
	}
	switch {
	case m.role != messageRole:
		wait.Request, wait.Tag = roleNames[m.role], 0
	case m.place == posted && c.outbound:
		wait.Reason = "the peer has not posted its receive"
	case m.place == posted:
		wait.Reason = "the peer has not posted its send"
	}
	if m.tag == AnyTag {
		wait.Tag = 0
	}
	return &wait
}

// logSlowRequests warns of requests that have waited long on a live peer. One line covers all
// that became slow together, since a stuck job has thousands.
func (s *session) logSlowRequests() {
	now := s.hub.node.Now()
	if s.requests == 0 || now < s.slowCheckAt || s.peer.Gone() {
		return
	}
	s.slowCheckAt = now + slowRequest
	var first *Wait
	count := 0
	for _, conns := range [...]map[uint32]*Conn{s.outbound.byNumber, s.inbound.byNumber} {
		for _, c := range conns {
			switch m := c.oldest(); {
			case m == nil || m.logged:
			case now-m.since < slowRequest:
				s.slowCheckAt = min(s.slowCheckAt, max(m.since+slowRequest, now+time.Second))
			default:
				// Otherwise each later request would be logged as it became the oldest, when the wait is over.
				for behind := range c.requests() {
					behind.logged = true
				}
				first = c.describe(m)
				count++
			}
		}
	}
	if count > 0 {
		s.peer.Log(slog.LevelWarn, fmt.Sprintf("is alive, but a %s with tag %d has waited %.0f s: %s (connections affected: %d)",
			first.Request, first.Tag, first.For.Seconds(), first.Reason, count))
	}
}
