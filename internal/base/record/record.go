// Package record carries the few messages that set connections and groups up,
// over ordinary streams. A record is a mark, a length and that much JSON.
package record

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/weft/weft/internal/base/plain"
)

// The mark ends in the version of every protocol built on records.
const mark = "weft\x00\x00\x00\x01"

// Small is a limit that suits every record but a list of ranks.
const Small = 16 << 10

// ErrForeign means that the other end does not send records, or not these.
var ErrForeign = errors.New("the other end is not weft, or not this version of it")

// Write sends v in one write.
func Write[T any](w io.Writer, v T) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32([]byte(mark), uint32(len(body))), body...))
	return err
}

// Read receives one record of at most limit bytes, and reads nothing beyond it.
func Read[T any](r io.Reader, limit int) (v T, err error) {
	var header [len(mark) + 4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return v, err
	}
	size := int64(binary.BigEndian.Uint32(header[len(mark):]))
	if string(header[:len(mark)]) != mark || size > int64(limit) {
		return v, ErrForeign
	}
	// Memory grows with what arrives, not with what the length promises.
	body, err := io.ReadAll(io.LimitReader(r, size))
	if err != nil {
		return v, err
	}
	if int64(len(body)) < size {
		return v, io.ErrUnexpectedEOF
	}
	if err := json.Unmarshal(body, &v); err != nil {
		return v, fmt.Errorf("%w: %w", ErrForeign, err)
	}
	return v, nil
}

// Bind makes reads and writes on conn fail once ctx ends, until unbind is
// called. unbind tells whether conn is still usable.
func Bind(ctx context.Context, conn net.Conn) (unbind func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
}

// Cause prefers the reason why ctx ended, if it has, to the error that followed from it.
func Cause(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil {
		return err
	}
	return Ended(ctx)
}

// Ended returns an error that is both ctx's error and its cause.
func Ended(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// Text is a string from a peer. Decoding escapes whatever a terminal would act on.
type Text string

// UnmarshalText implements [encoding.TextUnmarshaler].
func (t *Text) UnmarshalText(raw []byte) error {
	*t = Text(plain.Text(string(raw)))
	return nil
}
