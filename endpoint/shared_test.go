package endpoint_test

import (
	"encoding/binary"
	"testing"

	"github.com/weft/weft/internal/stats"
	"github.com/weft/weft/internal/transport/rings"
	"github.com/weft/weft/progress"
	"github.com/weft/weft/supervisor"
)

// Tickets are small numbers that all peers draw on, so one alone must not open a buffer.
func TestStrayChunkCompletesNoReceive(t *testing.T) {
	r := newRig(t)
	rt, err := supervisor.Start(supervisor.Options{Settings: r.settings, SharedMemory: true})
	r.ok(err)
	r.Cleanup(func() { r.ok(rt.Stop()) })
	domain := func() stats.Domain { return rt.Snapshot(true).Devices[0].Domains[0] }
	out, in := r.connect(rt, rt, 0, mebibyte)
	in.post(progress.Recv, in.memory, in.region)
	in.Engine().Poll()

	port, err := rings.Listen(nil, r.ok)
	r.ok(err)
	defer port.Close()
	w, err := port.Dial(domain().Rails[0].Data, 0, mebibyte)
	r.ok(err)
	const header, length, last = 56, 20_000, 16
	chunk := w.Reserve(header + length)
	binary.NativeEndian.PutUint64(chunk, length<<32) // with the first ticket
	chunk[last] = 1
	w.Commit()
	r.eventually("the chunk is dropped", func() bool { return domain().Totals.Dropped == 1 })

	out.post(progress.Send, out.memory, out.region)
	if sent, received := r.wait(out), r.wait(in); sent != 0 || received != 0 || in.request.Buffers[0].Size != mebibyte {
		t.Errorf("send: %v; receive of %d bytes: %v", out.Err(), in.request.Buffers[0].Size, in.Err())
	}
}
