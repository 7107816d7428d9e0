package measure

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"time"

	"github.com/weft/weft"
)

// WindowSize is how much each transfer of [End.Windows] moves, and PageSize how much each scattered span.
const (
	WindowSize = 32 << 20
	PageSize   = 4 << 10
)

// WindowTimes is the median time of each way to move WindowSize bytes.
type WindowTimes struct{ Message, Put, ScatteredPut, ScatteredGet time.Duration }

// lendMemory is the following end's part: a window, and then a message for each round.
func (e *End) lendMemory(ctx context.Context, memory []byte, rounds int) error {
	window, err := e.conn.Expose(e.buffer, weft.ReadWrite)
	if err != nil {
		return err
	}
	defer window.Close()
	err = e.conn.Send(ctx, tagData, binary.LittleEndian.AppendUint64(nil, uint64(window.ID())))
	for i := 0; i < rounds && err == nil; i++ {
		_, err = e.conn.Recv(ctx, tagData, memory)
	}
	if err == nil {
		_, err = e.conn.Recv(ctx, tagStep, nil)
	}
	return err
}

// Windows times a message, puts and a get in turn, so that each round sees the same machine.
func (e *End) Windows(ctx context.Context, rounds int) (WindowTimes, error) {
	memory, err := e.begin(ctx, step{lend, WindowSize, rounds})
	if err != nil {
		return WindowTimes{}, err
	}
	id := make([]byte, 8)
	if _, err := e.conn.Recv(ctx, tagData, id); err != nil {
		return WindowTimes{}, err
	}
	remote, err := e.conn.Attach(ctx, weft.WindowID(binary.LittleEndian.Uint64(id)))
	if err != nil {
		return WindowTimes{}, err
	}
	pages, local := make([]weft.Span, WindowSize/PageSize), rand.Perm(WindowSize/PageSize)
	for i, page := range rand.Perm(len(pages)) {
		pages[i] = weft.Span{Local: local[i] * PageSize, Remote: page * PageSize, Length: PageSize}
	}
	put := func() error { return remote.Put(ctx, e.buffer, pages) }
	get := func() error { return remote.Get(ctx, e.buffer, pages) }
	err = thereAndBack(memory[:WindowSize], "pages that were put into a window", put, func() (int, error) { return WindowSize, get() })
	if err != nil {
		return WindowTimes{}, err
	}
	times, err := medians(rounds, ctx.Err,
		func() error { return e.conn.Send(ctx, tagData, memory[:WindowSize]) },
		func() error { return remote.Put(ctx, e.buffer, []weft.Span{{Length: WindowSize}}) },
		put, get)
	if err != nil {
		return WindowTimes{}, err
	}
	return WindowTimes{times[0], times[1], times[2], times[3]}, e.conn.Send(ctx, tagStep, nil)
}
