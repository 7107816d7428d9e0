package weft

import (
	"context"
	"fmt"
	"net"

	"github.com/weft/weft/internal/base/record"
)

// backlog is the most connections of one listener that are being set up or wait for Accept.
const backlog = 1024

// A Listener accepts connections. It is safe for concurrent use.
type Listener struct {
	rt       *Runtime
	socket   net.Listener
	open     context.Context
	stop     context.CancelFunc
	accepted chan *Conn
	served   chan struct{} // closed when no goroutine of the listener is left
}

// Listen listens at a TCP host:port, where port 0 picks a free one. TCP only
// sets connections up; their messages travel over the fabric. ctx governs the
// call, not the listener.
func (rt *Runtime) Listen(ctx context.Context, address string, opts ...ConnOption) (*Listener, error) {
	if _, err := rt.connOptions(opts); err != nil {
		return nil, err
	}
	socket, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("weft: %w", err)
	}
	l := &Listener{rt: rt, socket: socket, accepted: make(chan *Conn), served: make(chan struct{})}
	l.open, l.stop = context.WithCancel(rt.open)
	if err := rt.adopt(l); err != nil {
		_ = socket.Close()
		return nil, err
	}
	go func() {
		defer close(l.served)
		record.Serve(socket, backlog, func(stream net.Conn) { l.admit(stream, opts) })
	}()
	return l, nil
}

// admit sets one connection up. Each call has a goroutine of its own, so that a slow or foreign
// client delays no other.
func (l *Listener) admit(stream net.Conn, opts []ConnOption) {
	conn, err := l.rt.Connect(l.open, stream, opts...)
	_ = stream.Close()
	if err != nil {
		l.rt.log.Debug("turned a client away", "error", err)
		return
	}
	select {
	case l.accepted <- conn:
	case <-l.open.Done():
		_ = conn.Close()
	}
}

// Accept waits for the next connection.
func (l *Listener) Accept(ctx context.Context) (*Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.open.Done():
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Addr returns the address to dial.
func (l *Listener) Addr() net.Addr { return l.socket.Addr() }

// Close stops listening. Connections that Accept has returned stay open.
func (l *Listener) Close() error {
	l.stop()
	_ = l.socket.Close() // fails only when repeated
	<-l.served
	l.rt.forget(l)
	return nil
}

// Dial connects to the [Listener] at a TCP host:port. ctx governs the call, not
// the connection.
func (rt *Runtime) Dial(ctx context.Context, address string, opts ...ConnOption) (*Conn, error) {
	if _, err := rt.connOptions(opts); err != nil {
		return nil, err
	}
	stream, err := (&net.Dialer{Timeout: rt.PeerTimeout()}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("weft: %w", err)
	}
	defer stream.Close()
	return rt.Connect(ctx, stream, opts...)
}
