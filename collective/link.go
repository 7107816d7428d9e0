package collective

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft/weft"
	"github.com/weft/weft/internal/base/record"
	"github.com/weft/weft/internal/base/shortage"
)

// A link joins two ranks of one group, and is made when either first needs it.
// Its TCP stream stays open for the peer's last words: why the group failed, or
// that it has left. A stream that ends without any is the first sign of a
// dead process, which the fabric would take the peer timeout to find.
type link struct {
	conn  atomic.Pointer[weft.Conn]
	ready chan struct{} // closed once conn is set
	left  atomic.Bool   // the peer said that it has left before conn was set

	// Guarded by Group.mu.
	dialling bool
	stream   net.Conn // the one that both ends have settled on

	ended chan struct{} // closed once why is set
	why   error
}

// redialInterval is how often a rank that waits to be dialled checks on the dialler.
const redialInterval = 200 * time.Millisecond

// linkTo returns the link to a rank, and makes its record if there is none. The caller holds g.mu.
func (g *Group) linkTo(rank int) *link {
	if g.links[rank].Load() == nil {
		g.links[rank].Store(&link{ready: make(chan struct{}), ended: make(chan struct{})})
	}
	return g.links[rank].Load()
}

// conn returns the connection to a rank, making it if need be.
func (g *Group) conn(ctx context.Context, rank int) (*weft.Conn, error) {
	if l := g.links[rank].Load(); l != nil {
		if conn := l.conn.Load(); conn != nil {
			return conn, nil
		}
	}
	g.mu.Lock()
	l := g.linkTo(rank)
	if !l.dialling && l.stream == nil && g.alive.Err() == nil {
		l.dialling = true
		g.tasks.Go(func() { g.dial(rank, l) })
	}
	g.mu.Unlock()
	select {
	case <-l.ready:
		return l.conn.Load(), nil
	case <-g.alive.Done():
		return nil, context.Cause(g.alive)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// dial asks a rank for a link. When both ask at once, the lower rank says no.
func (g *Group) dial(rank int, l *link) {
	for {
		reply, stream, err := g.ask(g.alive, rank, question{Topic: topicLink})
		if err == nil {
			if reply.Verdict == verdictYes && g.settle(l, stream) {
				g.carry(rank, l)
				return
			}
			_ = stream.Close()
		}
		switch {
		case reply.Fault != nil:
			g.hear(reply.Fault)
			return
		case reply.Verdict == verdictGone:
			err = errLeft
		}
		// The wait comes before an error is acted on, too: the peer's own dial may yet make the
		// link, or news of an earlier cause may come.
		select {
		case <-l.ready:
			return
		case <-g.alive.Done():
			return
		case <-time.After(redialInterval):
		}
		if l.left.Load() {
			err = errLeft
		}
		if err != nil {
			g.fail(rank, err)
			return
		}
	}
}

func (g *Group) settle(l *link, stream net.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.stream != nil || g.alive.Err() != nil {
		return false
	}
	l.stream = stream
	return true
}

// admit answers a request for a link. If the answer is yes, admit sends it itself and keeps the
// stream; any other is the caller's to send.
func (g *Group) admit(rank int, stream net.Conn) answer {
	g.mu.Lock()
	defer g.mu.Unlock()
	l := g.linkTo(rank)
	switch {
	case g.alive.Err() != nil:
		return answer{Verdict: verdictGone, Fault: g.fault}
	case l.stream != nil, l.dialling && g.rank < rank:
		return answer{Verdict: verdictNo}
	}
	l.stream = stream
	g.tasks.Go(func() {
		_ = record.Write(stream, answer{Verdict: verdictYes}) // if this fails, carry fails on the same stream
		g.carry(rank, l)
	})
	return answer{Verdict: verdictYes}
}

// carry makes a link's connection, and then waits for the peer's last words.
func (g *Group) carry(rank int, l *link) {
	conn, err := g.mesh.rt.Connect(g.alive, l.stream, g.mesh.conn...)
	if err != nil {
		_ = l.stream.Close()
		if errors.Is(err, weft.ErrPeerClosed) {
			err = cmp.Or(g.inquire(rank), err)
		} else {
			err = shortage.Explain(err)
		}
		if g.lasts(newsDelay) {
			g.fail(rank, err)
		}
		return
	}
	if !g.publish(l, conn) {
		hangUp(l.stream, conn, g.fault)
		return
	}
	switch last, err := record.Read[answer](l.stream, record.Small); {
	case last.Fault != nil:
		g.hear(last.Fault)
	case err == nil:
		// The peer has left in good order. The connection stays open, so that what it sent can
		// still be received.
		l.why = errLeft
		close(l.ended)
	case errors.Is(err, syscall.ETIMEDOUT), errors.Is(err, syscall.EHOSTUNREACH):
		// Only the TCP stream is known to be cut. The fabric may be well, and has its own timeout.
	default:
		if l.why = g.inquire(rank); l.why == nil {
			return
		}
		close(l.ended)
		// The peer's last messages may be on their way. Once they have had time, closing the
		// connection fails whoever still waits on the peer.
		if g.lasts(newsDelay) {
			_ = conn.Close()
		}
	}
}

func (g *Group) publish(l *link, conn *weft.Conn) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.alive.Err() != nil {
		return false
	}
	l.conn.Store(conn)
	close(l.ready)
	return true
}
