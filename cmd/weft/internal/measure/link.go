package measure

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"
)

// begin returns this end's memory for a step, once the other end is ready for it.
func (e *End) begin(ctx context.Context, s step) ([]byte, error) {
	text, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	memory, err := e.memory(s.Size)
	if err != nil {
		return nil, err
	}
	if err := e.conn.Send(ctx, tagStep, text); err != nil {
		return nil, err
	}
	_, err = e.conn.Recv(ctx, tagStep, nil)
	return memory, err
}

// Finish lets the other end go.
func (e *End) Finish(ctx context.Context) error {
	_, err := e.begin(ctx, step{Action: finish})
	return err
}

// Check sends random bytes there and back, and compares them.
func (e *End) Check(ctx context.Context, size int) error {
	memory, err := e.begin(ctx, step{echo, size, 1})
	if err != nil {
		return err
	}
	message := memory[:size]
	return thereAndBack(message, fmt.Sprintf("a message of %d bytes", size),
		func() error { return e.conn.Send(ctx, tagData, message) },
		func() (int, error) { return e.conn.Recv(ctx, tagData, message) })
}

// thereAndBack fills memory with random bytes, has them taken away and brought back, and compares them.
func thereAndBack(memory []byte, what string, there func() error, back func() (int, error)) error {
	sent := make([]byte, len(memory))
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint())}).Read(sent) // cannot fail
	copy(memory, sent)
	if err := there(); err != nil {
		return err
	}
	clear(memory)
	n, err := back()
	if err == nil && !bytes.Equal(memory[:n], sent) {
		return fmt.Errorf("%s came back changed", what)
	}
	return err
}

// Latency returns the median and the 99th percentile of half a round trip.
func (e *End) Latency(ctx context.Context, size int, target time.Duration) (median, tail time.Duration, err error) {
	var trips []time.Duration
	_, _, err = repeat(target, func(count int) (time.Duration, error) {
		trips = make([]time.Duration, count)
		memory, err := e.begin(ctx, step{echo, size, count})
		start, elapsed := time.Now(), time.Duration(0)
		for i := 0; i < count && err == nil; i++ {
			if err = e.conn.Send(ctx, tagData, memory[:size]); err == nil {
				_, err = e.conn.Recv(ctx, tagData, memory[:size])
			}
			trips[i] = time.Since(start) - elapsed
			elapsed += trips[i]
		}
		return elapsed, err
	})
	if err != nil {
		return 0, 0, err
	}
	return percentile(trips, 50) / 2, percentile(trips, 99) / 2, nil
}

// Rate returns the messages per second of a stream, up to the arrival of the last.
func (e *End) Rate(ctx context.Context, size int, direction Direction, target time.Duration) (float64, error) {
	count, took, err := repeat(target, func(count int) (time.Duration, error) {
		s := step{emit, size, count}
		if direction == Outward {
			s.Action = absorb
		}
		memory, err := e.begin(ctx, s)
		if err != nil {
			return 0, err
		}
		start := time.Now()
		if direction == Outward {
			if err = stream(ctx, e.conn.StartSend, memory, s); err == nil {
				_, err = e.conn.Recv(ctx, tagStep, nil)
			}
		} else if err = e.conn.Send(ctx, tagStep, nil); err == nil {
			err = stream(ctx, e.conn.StartRecv, memory, s)
		}
		return time.Since(start), err
	})
	if err != nil {
		return 0, err
	}
	return float64(count) / took.Seconds(), nil
}
