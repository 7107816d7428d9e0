package collective

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"net"
	"sync"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
)

// A rank that sees a failure stops, and so fails the ranks that wait on it. They should all name
// the first cause, and not the neighbour that stopped. So a rank tells its neighbours the cause
// before it hangs up, in its last words, and they tell theirs.

const (
	// newsDelay is how long a rank waits before it blames a broken link on its peer, so that news
	// of an earlier cause can arrive first.
	newsDelay = 250 * time.Millisecond
	// newsPatience is the most time spent on telling a rank, or on waiting to be told by it.
	newsPatience = 2 * time.Second
)

// A fault is a RankError on its way between ranks.
type fault struct {
	Rank int
	Lost bool
	Text record.Text
}

// reason is one of package weft's errors, with a text that suits a group.
type reason struct {
	kind error
	text string
}

func (r *reason) Error() string { return r.text }
func (r *reason) Unwrap() error { return r.kind }

var (
	errLeft      = &reason{weft.ErrPeerClosed, "it has closed the group"}
	errDied      = &reason{weft.ErrPeerLost, "its process has died, or exited without closing the group"}
	errShrinking = &reason{weft.ErrPeerClosed, "it has called Shrink"}
)

// lasts tells whether the group is still alive after a while.
func (g *Group) lasts(d time.Duration) bool {
	select {
	case <-g.alive.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// broke fails the group after an error in a transfer with a rank, and returns
// the error for the caller. By then no request of the group is pending.
func (g *Group) broke(ctx context.Context, rank int, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		g.giveUp(err)
		return err
	}
	if l := g.links[rank].Load(); l != nil && !errors.Is(err, weft.ErrPeerLost) {
		select {
		case <-l.ended:
			err = l.why
		case <-g.alive.Done():
		case <-ctx.Done():
		case <-time.After(newsPatience):
		}
	}
	if _, theirs := errors.AsType[*weft.PeerError](err); theirs || errors.Is(err, errLeft) || errors.Is(err, errDied) {
		g.fail(rank, err)
	} else {
		g.fail(g.rank, err)
	}
	return context.Cause(g.alive)
}

// giveUp fails the group because this rank will not finish a call.
func (g *Group) giveUp(why error) {
	g.fail(g.rank, &reason{weft.ErrPeerClosed, fmt.Sprint("it gave up on a call: ", why)})
}

// fail ends the group and blames a rank. A shortage in this process is blamed on this rank,
// whichever was given.
func (g *Group) fail(rank int, err error) {
	const longest = 1024
	if isLocal(err) {
		rank = g.rank
	}
	text := err.Error()
	g.stop(&RankError{rank, g.members[rank].String(), err},
		&fault{rank, errors.Is(err, weft.ErrPeerLost), record.Text(text[:min(len(text), longest)])})
}

// hear fails the group on another rank's word.
func (g *Group) hear(f *fault) {
	if f.Rank < 0 || f.Rank >= g.Size() {
		return
	}
	kind := weft.ErrPeerClosed
	if f.Lost {
		kind = weft.ErrPeerLost
	}
	g.fail(f.Rank, &reason{kind, string(f.Text)})
}

// stop ends the group, with a fault if it failed. Only the first cause counts,
// but every caller waits until the connections are closed.
func (g *Group) stop(cause error, f *fault) {
	g.ending.Do(func() {
		g.mu.Lock()
		g.fault = f
		g.end(cause)
		g.dropBoardIfDone()
		g.mu.Unlock()

		var closing sync.WaitGroup
		for rank := range g.links {
			if l := g.links[rank].Load(); l != nil && l.conn.Load() != nil {
				closing.Go(func() { hangUp(l.stream, l.conn.Load(), f) })
			}
		}
		g.tellUnlinked(f)
		closing.Wait()
		for _, buffer := range g.buffers {
			_ = buffer.Close() // the runtime reports what it cannot release
		}
	})
}

// hangUp sends a rank this one's last words, and closes the link. It ignores errors, since the peer
// may be the one that is gone.
func hangUp(stream net.Conn, conn *weft.Conn, f *fault) {
	_ = stream.SetWriteDeadline(time.Now().Add(newsPatience))
	_ = record.Write(stream, answer{Verdict: verdictGone, Fault: f})
	_ = stream.Close()
	_ = conn.Close()
}

// inquire asks a rank why its stream has ended without last words. It may have died, or its group
// may have ended while the link was being made. It returns nil if the rank is well.
func (g *Group) inquire(rank int) error {
	switch reply, err := g.query(g.alive, rank, question{Topic: topicFate}); {
	case isLocal(err):
		return err
	case err != nil && g.links[rank].Load().left.Load():
		return errLeft
	case err != nil:
		return errDied
	case reply.Fault != nil:
		g.hear(reply.Fault)
		return context.Cause(g.alive)
	case reply.Verdict == verdictGone:
		return errLeft
	}
	return nil
}

// fate answers inquire.
func (g *Group) fate() answer {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.alive.Err() == nil {
		return answer{Verdict: verdictNo}
	}
	return answer{Verdict: verdictGone, Fault: g.fault}
}

// tellUnlinked reaches the ranks that would miss this one's last words: those
// that are still connecting and, after a fault, its partners in the agreement.
// Those partnerships connect the whole group, however little has been sent.
func (g *Group) tellUnlinked(f *fault) {
	for rank := range g.links {
		l := g.links[rank].Load()
		connecting := l != nil && l.conn.Load() == nil && !l.left.Load()
		partner := l == nil && f != nil && bits.OnesCount(uint(rank^g.rank)) == 1
		if (connecting || partner) && (f == nil || rank != f.Rank) {
			g.tasks.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), newsPatience)
				defer cancel()
				_, _ = g.query(ctx, rank, question{Topic: topicEnded, Fault: f}) // it may be gone itself
			})
		}
	}
}

// noteDeparture keeps a rank that has left from being taken for dead once it stops answering.
func (g *Group) noteDeparture(rank int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.linkTo(rank).left.Store(true)
}
