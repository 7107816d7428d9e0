package weft

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/wire"
)

var (
	// ErrClosed means that this process closed the connection, listener or
	// runtime, or closed the connection by cancelling a transfer.
	ErrClosed = errors.New("weft: closed")
	// ErrPeerClosed means that the other end closed the connection.
	ErrPeerClosed = errors.New("weft: the peer closed the connection")
	// ErrPeerLost means that the peer has been silent for the peer timeout.
	ErrPeerLost = errors.New("weft: the peer is dead or unreachable")
	// ErrRevoked means that the peer has closed a [Window], or never had one with
	// that id on this connection. The connection lives.
	ErrRevoked = errors.New("weft: the window is closed or unknown")
	// ErrTooManyRequests means that a connection already has 4096 sends and puts, or
	// as many receives and gets, that have been started and not waited for.
	ErrTooManyRequests = errors.New("weft: too many requests on one connection")
)

// A PeerError is the failure of a connection. Use [errors.Is] with
// [ErrPeerClosed] or [ErrPeerLost] to learn its kind.
type PeerError struct {
	Peer string // host, process and address
	Err  error
}

func (e *PeerError) Error() string { return fmt.Sprintf("weft: peer %s: %v", e.Peer, e.Err) }
func (e *PeerError) Unwrap() error { return e.Err }

// A SizeError means that a message is longer than the receiver allowed for. The
// message stays queued, and a receive with enough room gets it.
type SizeError struct {
	Tag   uint64
	Size  int // of the message
	Limit int
}

func (e *SizeError) Error() string {
	return fmt.Sprintf("weft: the message with tag %d has %d bytes, but there is room for %d", e.Tag, e.Size, e.Limit)
}

// failure is the engine's account of a failure, as one of the errors above.
type failure struct {
	kind error // may be nil
	text string
}

func (f *failure) Error() string { return f.text }
func (f *failure) Unwrap() error { return f.kind }

// translate turns an error of the engine into this package's terms.
func translate(err error, peer string) error {
	engine, ok := errors.AsType[*wire.Error](err)
	if !ok {
		return err
	}
	bare := *engine
	bare.Peer = ""
	cause := &failure{kind: engine.Err, text: bare.Error()}
	switch engine.Kind {
	case wire.Stopped, wire.Closed:
		return ErrClosed
	case wire.PeerClosed, wire.Refused:
		cause.kind = ErrPeerClosed
	case wire.PeerLost:
		cause.kind = ErrPeerLost
	}
	if engine.Peer != "" {
		peer = engine.Peer
	}
	if peer == "" {
		return fmt.Errorf("weft: %w", cause)
	}
	return &PeerError{Peer: peer, Err: cause}
}
