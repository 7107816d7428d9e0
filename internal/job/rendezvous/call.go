package rendezvous

import (
	"context"
	"crypto/subtle"
	"net"
	"time"

	"github.com/weft/weft/internal/base/record"
)

// Ranks that have met reach each other without the rendezvous. One calls another at
// the listener that the table gives for it, and opens with a question that holds
// the table's secret. What is asked, and what follows on the stream, is the caller's business.

// strangerPatience is how long a new connection may take to ask its question.
const strangerPatience = time.Minute

// A Credential makes the record that embeds it a [Question].
type Credential struct{ Secret string }

func (c Credential) secret() string { return c.Secret }

// A Question is the first record of a call between two ranks.
type Question interface{ secret() string }

// Call connects to a member and puts a question. The timeout is for connecting, and 0 is none.
func (m *Member) Call(ctx context.Context, timeout time.Duration, q Question) (net.Conn, error) {
	stream, err := m.dial(ctx, timeout)
	if err != nil {
		return nil, err
	}
	unbind := record.Bind(ctx, stream)
	if err = record.Write(stream, q); !unbind() {
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}

// Answer runs respond in a goroutine for each call that knows the secret, and
// returns once the listener is closed and they have all returned. It closes a stream
// when respond does not keep it, or when ctx ends before respond has returned.
func Answer[Q Question](ctx context.Context, l net.Listener, secret string, respond func(net.Conn, Q) (kept bool)) {
	record.Serve(l, 2*MaxRanks, func(stream net.Conn) {
		defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
		_ = stream.SetReadDeadline(time.Now().Add(strangerPatience))
		q, err := record.Read[Q](stream, record.Small)
		_ = stream.SetReadDeadline(time.Time{})
		if err != nil || subtle.ConstantTimeCompare([]byte(q.secret()), []byte(secret)) != 1 || !respond(stream, q) {
			_ = stream.Close()
		}
	})
}
