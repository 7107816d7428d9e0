package weft

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// streamTag is the tag of a stream's messages. An empty one marks its end.
	streamTag = 0
	// streamChunk is the most bytes in one of them.
	streamChunk = 256 << 10
	// readAhead is how many wait for Read, beside the one that is arriving.
	readAhead = 2
	// linger is how long Close waits for the peer to take the bytes that a Write has reported as
	// written, and the empty message that marks the end.
	linger = time.Second
)

type chunk = [streamChunk]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// NetConn makes a stream of bytes of a connection, whose other end must do the
// same. It takes over tag 0, and closing it closes conn. As on a socket, a
// deadline that passes does the stream no harm, and Read gives [io.EOF] once the
// peer has closed and all that it wrote has been read. Close waits up to a second
// for a peer that is not reading. If it has to give up, or interrupts a Write, the
// peer's Read ends with [io.ErrUnexpectedEOF] instead.
func NetConn(conn *Conn) net.Conn {
	s := &stream{conn: conn, arrived: make(chan []byte, readAhead), closed: make(chan struct{})}
	s.readBy.passed, s.writeBy.passed = make(chan struct{}), make(chan struct{})
	s.background.Go(s.receive)
	return s
}

// A stream copies bytes through chunks of its own. A deadline has to give the caller's memory back
// at once, and a message that is under way cannot be stopped without closing its connection.
type stream struct {
	conn            *Conn
	readBy, writeBy deadline
	closed          chan struct{}
	closing         sync.Once
	background      sync.WaitGroup

	arrived chan []byte // closed once readErr is set
	readErr error
	reading sync.Mutex
	current []byte // the chunk that is being read
	unread  []byte // the rest of it

	writing  sync.Mutex
	sending  chan error // gives the outcome of a send that is under way; or nil
	writeErr error
}

func (s *stream) receive() {
	defer close(s.arrived)
	for {
		buf := chunks.Get().(*chunk)
		n, err := s.conn.Recv(context.Background(), streamTag, buf[:])
		switch {
		case errors.Is(err, ErrPeerClosed):
			err = io.ErrUnexpectedEOF
		case err == nil && n == 0:
			err = io.EOF
		}
		if s.readErr = err; err != nil {
			chunks.Put(buf)
			return
		}
		select {
		case s.arrived <- buf[:n]:
		case <-s.closed:
		case <-s.conn.rt.open.Done():
			s.readErr = ErrClosed
			return
		}
	}
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	err := s.usable(&s.readBy)
	for err == nil && len(s.unread) == 0 && len(p) > 0 {
		if s.current != nil {
			chunks.Put((*chunk)(s.current[:streamChunk]))
			s.current = nil
		}
		select {
		case data, open := <-s.arrived:
			if s.current, s.unread = data, data; !open {
				err = s.readErr
			}
		case <-s.readBy.done():
			err = os.ErrDeadlineExceeded
		case <-s.closed:
			err = net.ErrClosed
		}
	}
	if err == io.EOF { //nolint:errorlint // only the mark is an end, and no failure that wraps one
		return 0, io.EOF
	} else if err != nil {
		return 0, s.failure("read", err)
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

func (s *stream) Write(p []byte) (written int, err error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	if err = s.usable(&s.writeBy); err == nil {
		err = s.awaitSend()
	}
	for err == nil && written < len(p) {
		n := s.send(p[written:])
		// A chunk that outlasts the deadline is still on its way, so it counts.
		if err = s.awaitSend(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			written += n
		}
		if errors.Is(err, net.ErrClosed) {
			s.sending, s.writeErr = nil, err // Close need not wait for what was not counted
		}
	}
	if err != nil {
		return written, s.failure("write", err)
	}
	return written, nil
}

// send starts to send as much as fits in one chunk, and returns how much that is.
func (s *stream) send(p []byte) int {
	buf := chunks.Get().(*chunk)
	n := copy(buf[:], p)
	request := s.conn.StartSend(streamTag, buf[:n])
	finish := func() error {
		defer chunks.Put(buf)
		_, err := request.Wait(context.Background())
		return err
	}
	if request.Done() {
		s.writeErr = finish()
		return n
	}
	outcome := make(chan error, 1)
	s.sending = outcome
	s.background.Go(func() { outcome <- finish() })
	return n
}

// awaitSend waits until no send is under way.
func (s *stream) awaitSend() error {
	if s.sending != nil {
		select {
		case s.writeErr = <-s.sending:
			s.sending = nil
		case <-s.writeBy.done():
			return os.ErrDeadlineExceeded
		case <-s.closed:
			return net.ErrClosed
		}
	}
	return s.writeErr
}

func (s *stream) usable(by *deadline) error {
	switch {
	case isClosed(s.closed):
		return net.ErrClosed
	case isClosed(by.done()):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *stream) failure(op string, err error) error {
	return &net.OpError{Op: op, Net: "weft", Source: s.LocalAddr(), Addr: s.RemoteAddr(), Err: netError(err)}
}

func netError(err error) error {
	if errors.Is(err, ErrClosed) {
		return net.ErrClosed
	}
	return err
}

func (s *stream) Close() error {
	err := s.failure("close", net.ErrClosed)
	s.closing.Do(func() {
		close(s.closed)
		s.writing.Lock()
		defer s.writing.Unlock()
		s.markEnd()
		err = s.conn.Close()
		s.background.Wait()
		s.readBy.set(time.Time{})
		s.writeBy.set(time.Time{})
	})
	return err
}

// markEnd sends the empty message that ends the stream, unless an earlier send has failed or is
// stuck. The caller holds s.writing.
func (s *stream) markEnd() {
	ctx, cancel := context.WithTimeout(context.Background(), linger)
	defer cancel()
	if s.sending != nil {
		select {
		case s.writeErr = <-s.sending:
		case <-ctx.Done():
			return
		}
	}
	if s.writeErr == nil {
		_ = s.conn.Send(ctx, streamTag, nil) // a peer that misses it reports the stream as cut short
	}
}

func (s *stream) LocalAddr() net.Addr  { return s.conn.local }
func (s *stream) RemoteAddr() net.Addr { return s.conn.remote }

func (s *stream) SetDeadline(t time.Time) error      { return s.setDeadlines(t, &s.readBy, &s.writeBy) }
func (s *stream) SetReadDeadline(t time.Time) error  { return s.setDeadlines(t, &s.readBy) }
func (s *stream) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeBy) }

func (s *stream) setDeadlines(t time.Time, deadlines ...*deadline) error {
	if isClosed(s.closed) {
		return s.failure("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(t)
	}
	return nil
}

// A deadline can be moved while calls are waiting on it.
type deadline struct {
	mu     sync.Mutex
	passed chan struct{} // replaced only once it is closed
	timer  *time.Timer
}

func (d *deadline) done() <-chan struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.passed
}

func (d *deadline) set(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	if isClosed(d.passed) {
		d.passed = make(chan struct{})
	}
	switch left := time.Until(t); {
	case t.IsZero():
	case left <= 0:
		close(d.passed)
	default:
		var timer *time.Timer
		timer = time.AfterFunc(left, func() {
			d.mu.Lock()
			defer d.mu.Unlock()
			if d.timer == timer { // else it fired while being replaced
				close(d.passed)
			}
		})
		d.timer = timer
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// NetListener accepts a listener's connections as [NetConn] streams, for servers
// such as net/http's. Closing it closes the listener.
func NetListener(listener *Listener) net.Listener { return streamListener{listener} }

type streamListener struct{ *Listener }

func (l streamListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: "weft", Addr: l.Addr(), Err: netError(err)}
	}
	return NetConn(conn), nil
}
