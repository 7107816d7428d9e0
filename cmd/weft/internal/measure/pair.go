package measure

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/weft/weft"
)

// MaxSize is the largest message that is measured.
const MaxSize = 1 << 30

const (
	tagStep = iota
	tagData
)

// A stream keeps this many messages in flight, within this much memory.
const mostInFlight, streamMemory = 64, 16 << 20

// A step is what the measuring end tells the other to do.
type step struct {
	Action      action
	Size, Count int
}

type action string

const (
	echo   action = "echo"   // send each message back
	absorb action = "absorb" // receive a stream, then say so
	emit   action = "emit"   // send a stream
	lend   action = "lend"   // open a window, and receive messages
	finish action = "finish"
)

// Direction says which end sends a stream.
type Direction bool

// The directions, as the measuring end sees them.
const (
	Outward Direction = true
	Inward  Direction = false
)

// An End is one end of a connection that is being measured.
type End struct {
	rt     *weft.Runtime
	conn   *weft.Conn
	buffer *weft.Buffer
}

// NewEnd takes a connection over.
func NewEnd(rt *weft.Runtime, conn *weft.Conn) *End { return &End{rt: rt, conn: conn} }

// Close closes the connection.
func (e *End) Close() error {
	err := e.conn.Close()
	if e.buffer != nil {
		err = errors.Join(err, e.buffer.Close())
	}
	return err
}

func inFlight(size int) int { return min(max(streamMemory/max(size, 1), 1), mostInFlight) }

// memory returns registered room for a stream of messages of a size.
func (e *End) memory(size int) (_ []byte, err error) {
	needed := max(size*inFlight(size), 1)
	if e.buffer != nil && len(e.buffer.Bytes()) >= needed {
		return e.buffer.Bytes(), nil
	}
	if e.buffer != nil {
		_ = e.buffer.Close() // has no error to report
	}
	if e.buffer, err = e.rt.Alloc(needed); err != nil {
		return nil, err
	}
	clear(e.buffer.Bytes()) // takes the page faults now
	return e.buffer.Bytes(), nil
}

// Follow does as the measuring end says, until that calls Finish.
func (e *End) Follow(ctx context.Context) error {
	for text := make([]byte, 128); ; {
		n, err := e.conn.Recv(ctx, tagStep, text)
		if err != nil {
			return err
		}
		var s step
		if json.Unmarshal(text[:n], &s) != nil || s.Size < 0 || s.Size > MaxSize {
			return fmt.Errorf("the other end is not this version of weft bench: it sent %q", text[:n])
		}
		if s.Action == finish {
			return e.conn.Send(ctx, tagStep, nil)
		}
		if err := e.perform(ctx, s); err != nil {
			return err
		}
	}
}

func (e *End) perform(ctx context.Context, s step) error {
	memory, err := e.memory(s.Size)
	if err == nil {
		err = e.conn.Send(ctx, tagStep, nil) // ready
	}
	if err != nil {
		return err
	}
	switch s.Action {
	case echo:
		for i := 0; i < s.Count && err == nil; i++ {
			if _, err = e.conn.Recv(ctx, tagData, memory[:s.Size]); err == nil {
				err = e.conn.Send(ctx, tagData, memory[:s.Size])
			}
		}
		return err
	case absorb:
		if err := stream(ctx, e.conn.StartRecv, memory, s); err != nil {
			return err
		}
		return e.conn.Send(ctx, tagStep, nil)
	case lend:
		return e.lendMemory(ctx, memory, s.Count)
	case emit:
		// The stream starts when the clock does.
		if _, err := e.conn.Recv(ctx, tagStep, nil); err != nil {
			return err
		}
		return stream(ctx, e.conn.StartSend, memory, s)
	}
	return fmt.Errorf("the other end is not this version of weft bench: it asked for %q", s.Action)
}

func stream(ctx context.Context, start func(uint64, []byte) *weft.Request, memory []byte, s step) error {
	window := make([]*weft.Request, inFlight(s.Size))
	for i := range s.Count + len(window) {
		slot := i % len(window)
		if window[slot] != nil {
			if _, err := window[slot].Wait(ctx); err != nil {
				return err
			}
		}
		if window[slot] = nil; i < s.Count {
			window[slot] = start(tagData, memory[slot*s.Size:][:s.Size])
		}
	}
	return nil
}
