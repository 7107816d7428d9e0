package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/tests/harness"
)

// A relay stands between a sender and its receiver. It passes every packet on,
// and follows it with a bad one: garbage, or an earlier packet, whole or cut short.
type relay struct {
	name    string
	bad     atomic.Int64
	stopped atomic.Bool

	hub    *fabric.Hub
	cq     *fabric.CQ
	target []byte
	conns  []*fabric.Conn
	to     *fabric.Conn // to the target, once it is up
	pool   []byte       // a buffer for each operation; the last one sends
	seen   [][]byte
	queue  [][]byte
	random *rand.Rand
}

const relayReceives = 16

func startRelay(t *testing.T, on *harness.Machine, target string) *relay {
	t.Helper()
	r := &relay{random: rand.New(rand.NewPCG(1, 2))}
	opened := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() {
		var undo actors.Undo
		err := on.Within(func() (err error) {
			err = r.open(&undo, target)
			if opened <- err; err == nil {
				err = r.run()
			}
			return errors.Join(err, undo.Unwind())
		})
		if err != nil {
			t.Errorf("relay: %v", err)
		}
		close(opened)
	})
	t.Cleanup(func() {
		r.stopped.Store(true)
		running.Wait()
	})
	if <-opened != nil || r.name == "" {
		t.FailNow()
	}
	return r
}

func (r *relay) open(undo *actors.Undo, target string) error {
	found, err := fabric.Discover(fabric.Query{Interfaces: harness.Rail(0)})
	if err != nil {
		return err
	}
	if r.pool, err = fabric.AllocPages((relayReceives + 1) * wire.MaxPacket); err != nil {
		return err
	}
	undo.Push(func() error { fabric.FreePages(r.pool); return nil })
	f, err := found.NICs[0].Open()
	if err != nil {
		return err
	}
	undo.Push(f.Close)
	domain, err := f.OpenDomain()
	if err != nil {
		return err
	}
	undo.Push(domain.Close)
	if r.cq, err = domain.OpenCQ(relayReceives + 1); err != nil {
		return err
	}
	undo.Push(r.cq.Close)
	if r.hub, err = domain.OpenHub(r.cq, fabric.HubOptions{Ops: relayReceives + 1, Receives: relayReceives}); err != nil {
		return err
	}
	undo.Push(r.hub.Close)
	undo.Push(func() (err error) {
		for _, conn := range r.conns {
			err = errors.Join(err, conn.Close())
		}
		return err
	})
	r.name, r.target = string(r.hub.Name()), []byte(target)
	for op := 0; op < relayReceives && err == nil; op++ {
		err = r.hub.Recv(op, r.buffer(op, wire.MaxPacket))
	}
	return err
}

// connect accepts the sender's dials, and repeats the first to the target in the relay's own name.
func (r *relay) connect() error {
	options := fabric.ConnOptions{Role: fabric.Frames, Depth: 1}
	switch event, ok := r.hub.NextEvent(); {
	case ok && event.Kind == fabric.Connected && event.Conn == r.conns[0]:
		r.to = event.Conn
	case ok && event.Kind == fabric.Dialled:
		if len(r.conns) == 0 {
			onward, err := r.hub.Prepare(r.target, options)
			if err != nil {
				return err
			}
			r.conns = append(r.conns, onward)
			purpose := event.Request.Data[:len(event.Request.Data)-len(r.name)]
			if err := onward.Dial(slices.Concat(purpose, []byte(r.name))); err != nil {
				return err
			}
		}
		if conn, err := event.Request.Accept(options); err == nil { // or else the sender has given that dial up
			r.conns = append(r.conns, conn)
		}
	}
	return nil
}

func (r *relay) buffer(op, size int) fabric.Buffer {
	return fabric.Buffer{Addr: unsafe.Pointer(&r.pool[op*wire.MaxPacket]), Len: size}
}

func (r *relay) run() error {
	for sending := false; !r.stopped.Load(); {
		completions, err := r.cq.Read()
		for _, c := range completions {
			if op := int(c.Op); op == relayReceives {
				sending = false
			} else if op >= 0 {
				r.take(slices.Clone(r.pool[op*wire.MaxPacket:][:c.Len]))
				err = errors.Join(err, r.hub.Recv(op, r.buffer(op, wire.MaxPacket)))
			}
		}
		if err = errors.Join(err, r.connect()); err != nil {
			return err
		}
		if r.to != nil && !sending && len(r.queue) > 0 {
			size := copy(r.pool[relayReceives*wire.MaxPacket:], r.queue[0])
			if sending = r.to.Send(relayReceives, r.buffer(relayReceives, size)) == nil; sending {
				r.queue = r.queue[1:]
				continue
			}
		}
		time.Sleep(2 * time.Millisecond)
	}
	return nil
}

func (r *relay) take(packet []byte) {
	if len(packet) == 0 {
		return
	}
	r.seen = append(r.seen, packet)
	bad := r.seen[r.random.IntN(len(r.seen))]
	switch r.bad.Add(1) % 4 {
	case 0:
		bad = bad[:r.random.IntN(len(bad))]
	case 1:
		bad = garbage(r.random, r.random.IntN(wire.MaxPacket))
	case 2:
		// It starts like a packet, but the key or the secret behind that is wrong.
		bad = slices.Clone(bad)
		bad[3+r.random.IntN(7)] ^= 1 << r.random.IntN(8)
	}
	r.queue = append(r.queue, packet, bad)
}

func garbage(random *rand.Rand, size int) []byte {
	bytes := make([]byte, size)
	for i := range bytes {
		bytes[i] = byte(random.Uint32())
	}
	return bytes
}
