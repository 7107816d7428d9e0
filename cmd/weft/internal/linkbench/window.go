package linkbench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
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
	if err := e.checkWindow(ctx, remote, pages); err != nil {
		return WindowTimes{}, err
	}
	ways := [...]func() error{
		func() error { return e.conn.Send(ctx, tagData, memory[:WindowSize]) },
		func() error { return remote.Put(ctx, e.buffer, []weft.Span{{Length: WindowSize}}) },
		func() error { return remote.Put(ctx, e.buffer, pages) },
		func() error { return remote.Get(ctx, e.buffer, pages) },
	}
	var times [len(ways)][]time.Duration
	for range rounds {
		for i, move := range ways {
			start := time.Now()
			if err := move(); err != nil {
				return WindowTimes{}, err
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	median := func(way int) time.Duration { return slices.Sorted(slices.Values(times[way]))[rounds/2] }
	return WindowTimes{median(0), median(1), median(2), median(3)}, e.conn.Send(ctx, tagStep, nil)
}

// checkWindow puts random pages, gets them back and compares them.
func (e *End) checkWindow(ctx context.Context, remote *weft.Remote, pages []weft.Span) error {
	memory, sent := e.buffer.Bytes()[:WindowSize], make([]byte, WindowSize)
	_, _ = rand.NewChaCha8([32]byte{byte(rand.Uint())}).Read(sent) // cannot fail
	copy(memory, sent)
	if err := remote.Put(ctx, e.buffer, pages); err != nil {
		return err
	}
	clear(memory)
	err := remote.Get(ctx, e.buffer, pages)
	if err == nil && !bytes.Equal(memory, sent) {
		return errors.New("pages that were put into a window came back changed")
	}
	return err
}
