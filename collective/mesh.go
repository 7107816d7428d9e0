package collective

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/job/rendezvous"
	"github.com/weft/weft/internal/monitor/inspect"
)

// A mesh is what one Join's groups share: the rendezvous, and a TCP listener at
// which the ranks ask each other to connect, or to recover. It answers in the
// background, so no rank needs another to be inside a call.
type mesh struct {
	options
	rt     *weft.Runtime
	desk   *rendezvous.Desk // nil in a job that nobody can join
	secret string

	open     context.Context
	stop     context.CancelFunc
	listener net.Listener // nil without a desk
	serving  sync.WaitGroup
	hide     func() // takes the mesh out of what `weft inspect` is shown

	mu         sync.Mutex
	groups     map[string]*Group    // nil for a group that is being formed
	recoveries map[string]*recovery // by a group's ID and roster
	changed    chan struct{}        // closed and replaced when either map's contents change
}

type topic uint8

const (
	topicLink  topic = iota + 1
	topicEnded       // the asker's group has failed, with Fault, or is closed
	topicSuccession
	topicFate
)

// A question opens a TCP connection between two ranks of a group.
type question struct {
	rendezvous.Credential
	Group    string
	Roster   string // a digest of its members
	From     int
	Topic    topic
	Fault    *fault        `json:",omitempty"`
	Patience time.Duration // how long the asker puts up with silence
}

type verdict uint8

const (
	verdictWait verdict = iota // a sign of life; the answer follows
	verdictYes
	verdictNo
	verdictGone // the group is not open here
)

type answer struct {
	Verdict    verdict
	Fault      *fault      `json:",omitempty"`
	Succession *succession `json:",omitempty"`
	Growing    bool        `json:",omitempty"` // this follower is inside Grow
}

const leastPatience = time.Second

func newMesh(rt *weft.Runtime, desk *rendezvous.Desk, o options) *mesh {
	m := &mesh{options: o, rt: rt, desk: desk,
		groups: map[string]*Group{}, recoveries: map[string]*recovery{}, changed: make(chan struct{})}
	m.open, m.stop = context.WithCancel(context.Background())
	return m
}

// start forms the group of a table. Only then does it answer the other ranks, whose questions would
// otherwise find no group.
func (m *mesh) start(table rendezvous.Table, listener net.Listener, rank int) *Group {
	m.secret, m.hide = table.Secret, inspect.Register(m.describe)
	g := m.form(cmp.Or(table.Group, "job"), pointersTo(table.Members), rank)
	if m.listener = listener; listener != nil {
		m.serving.Go(func() { rendezvous.Answer(m.open, listener, m.secret, m.respond) })
	}
	return g
}

// update changes the mesh's state, and wakes the answers that wait for it to.
func (m *mesh) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	close(m.changed)
	m.changed = make(chan struct{})
}

// reserve makes questions about a group wait, since other ranks may form it sooner.
func (m *mesh) reserve(id string) (cancel func()) {
	m.update(func() { m.groups[id] = nil })
	return func() { m.remove(id, nil) }
}

// remove forgets a group or a reservation, and stops the mesh after the last.
func (m *mesh) remove(id string, g *Group) {
	last := false
	m.update(func() {
		if m.groups[id] == g {
			delete(m.groups, id)
			last = len(m.groups) == 0
		}
	})
	if last {
		m.hide()
		m.stop()
		if m.listener != nil {
			_ = m.listener.Close() // an error here has no cure
		}
		if m.desk != nil {
			m.desk.Close()
		}
		m.serving.Wait()
	}
}

// respond answers one question, and tells whether its stream has been kept for a link.
func (m *mesh) respond(stream net.Conn, q question) (kept bool) {
	var g *Group
	known := m.keepWaiting(stream, q, func() bool {
		var listed bool
		g, listed = m.groups[q.Group]
		return g != nil || !listed
	})
	if !known {
		return false
	}
	if g != nil && (g.roster != q.Roster || q.From < 0 || q.From >= g.Size() || q.From == g.rank) {
		g = nil
	}
	if g != nil && q.Fault != nil {
		g.hear(q.Fault)
	}
	reply := answer{Verdict: verdictGone}
	switch {
	case q.Topic == topicSuccession:
		if !m.keepWaiting(stream, q, func() bool { reply = m.successionFor(q); return reply.Verdict != verdictWait }) {
			return false
		}
	case q.Topic == topicLink && g != nil:
		if reply = g.admit(q.From, stream); reply.Verdict == verdictYes {
			return true
		}
	case q.Topic == topicEnded && q.Fault == nil && g != nil:
		g.noteDeparture(q.From)
	case q.Topic == topicFate && g != nil:
		reply = g.fate()
	}
	_ = record.Write(stream, reply) // if this fails, the asker takes this rank as unreachable
	return false
}

// keepWaiting sends the asker signs of life until ready, which runs under the lock, returns true.
// It returns false if the asker or the mesh has gone first.
func (m *mesh) keepWaiting(stream net.Conn, q question, ready func() bool) bool {
	beat := time.NewTicker(max(q.Patience, leastPatience) / 4)
	defer beat.Stop()
	for {
		m.mu.Lock()
		done, changed := ready(), m.changed
		m.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-m.open.Done():
			return false
		case <-beat.C:
			if record.Write(stream, answer{}) != nil {
				return false
			}
		}
	}
}

// ask puts a question to a rank, and returns the answer and the open stream. It
// waits for as long as the rank shows signs of life.
func (g *Group) ask(ctx context.Context, rank int, q question) (answer, net.Conn, error) {
	q.Secret, q.Group, q.Roster, q.From = g.mesh.secret, g.id, g.roster, g.rank
	if timeout := g.mesh.rt.PeerTimeout(); timeout > 0 {
		q.Patience = max(timeout, leastPatience)
	}
	stream, err := g.members[rank].Call(ctx, q.Patience, q)
	if err != nil {
		return answer{}, nil, unreachable(err)
	}
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	var reply answer
	for err == nil && reply.Verdict == verdictWait {
		if q.Patience > 0 {
			_ = stream.SetReadDeadline(time.Now().Add(q.Patience))
		}
		reply, err = record.Read[answer](stream, rendezvous.TableLimit)
	}
	if err != nil {
		_ = stream.Close()
		return answer{}, nil, unreachable(err)
	}
	_ = stream.SetReadDeadline(time.Time{})
	return reply, stream, nil
}

// query is ask for a question that ends with its answer.
func (g *Group) query(ctx context.Context, rank int, q question) (answer, error) {
	reply, stream, err := g.ask(ctx, rank, q)
	if err == nil {
		_ = stream.Close()
	}
	return reply, err
}

// isLocal tells whether an error is a shortage in this process or on its host,
// which says nothing about the rank that was wanted.
func isLocal(err error) bool { return shortage.Of(err) != nil }

func unreachable(err error) error {
	if short := shortage.Of(err); short != nil {
		return short
	}
	if errors.Is(err, syscall.EADDRNOTAVAIL) {
		return &shortage.Error{Err: err, Lack: "this host is out of local ports, or has lost its address; look at the sysctl net.ipv4.ip_local_port_range"}
	}
	return &reason{weft.ErrPeerLost, fmt.Sprintf("it is dead or unreachable (%v)", err)}
}
