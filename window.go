package weft

import (
	"errors"
	"fmt"

	"github.com/weft/weft/endpoint"
)

// Access says what a peer may do with a [Window].
type Access uint8

const (
	// ReadOnly lets the peer get.
	ReadOnly Access = iota
	// ReadWrite lets it put, too.
	ReadWrite
)

// A WindowID names a [Window] to the other end of its connection. It is never 0.
type WindowID uint64

// A Window is a buffer that the other end of one connection can read, and perhaps
// write, with no call from this end. It ends with its connection, and with its buffer.
type Window struct{ window *endpoint.Window }

var errNoBuffer = errors.New("weft: the buffer is nil")

// Expose opens a buffer to the peer, which needs the window's [Window.ID] for
// [Conn.Attach]. A buffer may have any number of windows.
func (c *Conn) Expose(buffer *Buffer, access Access) (*Window, error) {
	if access > ReadWrite {
		return nil, fmt.Errorf("weft: a window is ReadOnly or ReadWrite, not %d", access)
	}
	region, err := buffer.regionFor(c)
	if err != nil {
		return nil, translate(err, "")
	}
	window, err := c.in.Expose(c.out.Conn, region, endpoint.WindowOptions{Writable: access == ReadWrite})
	if err != nil {
		return nil, translate(err, c.in.Peer())
	}
	return &Window{window}, nil
}

// ID returns what the peer passes to [Conn.Attach]. Send it there in any way.
func (w *Window) ID() WindowID { return WindowID(w.window.ID()) }

// Close takes the window back. When it returns, nothing more lands in the buffer or
// is read from it through this window, even if the peer is frozen in mid-transfer.
// The peer's requests end in [ErrRevoked], and the connection lives.
func (w *Window) Close() error {
	w.window.Close()
	return nil
}
