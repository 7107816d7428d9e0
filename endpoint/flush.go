package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"time"
	"unsafe"

	"github.com/weft/weft/internal/queue"
	"github.com/weft/weft/internal/wire"
)

const (
	flushDepth = 16 // reads in flight on a rail
	flushSize  = 64 // of each one's place in the pool
	flushTick  = 20 * time.Millisecond
	// A read that takes flushPatience gets a new data endpoint, flushTries times.
	flushPatience = 500 * time.Millisecond
	flushTries    = 4
)

// flush makes received data visible to the GPU. A NIC's read cannot overtake
// its earlier writes on the bus, so each rail reads a byte of the buffer.
type flush struct {
	conn      *Conn
	token     uint32
	region    *Region
	data      unsafe.Pointer
	remaining int // rails
	failure   error
}

type flushRead struct {
	flush *flush
	rail  *rail
}

type flushes struct {
	count    int
	waiting  queue.Deque[flushRead]
	spare    []*flush
	still    time.Duration // since a read last succeeded
	setbacks int           // likewise
}

func (e *Endpoint) flush(c *Conn, token uint32, buffers []wire.Buffer) {
	var last *wire.Buffer
	for i := range buffers {
		if region := buffers[i].Region; region != nil && region.OnDevice() {
			last = &buffers[i]
		}
	}
	if last == nil || !e.config.Settings.GPUFlush {
		e.finish(token, 0)
		return
	}
	s := &e.flushes
	var f *flush
	if n := len(s.spare); n > 0 {
		f, s.spare = s.spare[n-1], s.spare[:n-1]
	} else {
		f = new(flush)
	}
	*f = flush{conn: c, token: token, region: last.Region.(*Region), data: last.Data, remaining: len(e.rails)}
	s.count++
	c.flushes++
	for _, r := range e.rails {
		s.waiting.Push(flushRead{f, r})
	}
	e.postReads()
}

func (e *Endpoint) postReads() {
	for s := &e.flushes; s.waiting.Len() > 0; {
		next := *s.waiting.At(0)
		// A failed NIC cannot read, and need not: closing its endpoint ended its writes.
		if d := next.rail.data; len(e.rails) > 1 && (d == nil || !d.used) {
			s.waiting.Pop()
			e.endRead(next.flush, nil)
			continue
		}
		err := e.postRead(next)
		if errors.Is(err, wire.ErrAgain) {
			return
		}
		if s.waiting.Pop(); err != nil {
			e.endRead(next.flush, err)
		}
	}
}

func (e *Endpoint) postRead(read flushRead) error {
	r, f := read.rail, read.flush
	if e.flushes.setbacks >= flushTries {
		return fmt.Errorf("reads on %s keep failing", r.nic.Name)
	}
	slot := 0
	for slot < flushDepth && r.reads[slot] != nil {
		slot++
	}
	if slot == flushDepth || r.data == nil {
		return wire.ErrAgain
	}
	d := r.data
	target, err := network{e}.Target(r.index, f.region, f.data)
	if err != nil {
		return err
	}
	self, err := d.resolve(&d.self)
	if err != nil {
		return err
	}
	op := d.depth + slot
	if err = d.posted(op, self, d.ep.Read(op, d.buffer(slot*flushSize, 1), self.addr, target.Address, target.Key)); err == nil {
		r.reads[slot] = f
		e.polling.heat()
	}
	return err
}

func (e *Endpoint) flushed(r *rail, slot int, err error) {
	if err != nil {
		// It stays in its slot, and is posted again on the next data endpoint.
		e.flushes.still = flushPatience
		return
	}
	f := r.reads[slot]
	r.reads[slot] = nil
	e.flushes.still, e.flushes.setbacks = 0, 0
	e.endRead(f, nil)
}

// requeueReads follows the closing of a rail's data endpoint.
func (e *Endpoint) requeueReads(r *rail) {
	for slot, f := range r.reads {
		if f != nil {
			e.flushes.waiting.Push(flushRead{f, r})
			r.reads[slot] = nil
		}
	}
}

func (e *Endpoint) watchFlushes(elapsed time.Duration) {
	s := &e.flushes
	if s.count == 0 {
		s.still, s.setbacks = 0, 0
		return
	}
	if s.still += min(elapsed, 2*flushTick); s.still < flushPatience {
		return
	}
	s.still = 0
	s.setbacks++
	for _, r := range e.rails {
		if r.reads != [flushDepth]*flush{} || s.waiting.Len() > 0 && s.waiting.At(0).rail == r {
			e.journal.record(slog.LevelWarn, "a read that flushes GPU memory got no answer on "+r.nic.Name+"; replacing the data endpoint")
			e.node.DataFailed(r.index)
		}
	}
}

func (e *Endpoint) endRead(f *flush, err error) {
	if err != nil {
		f.failure = err
	}
	if f.remaining--; f.remaining > 0 {
		return
	}
	var kind wire.Kind
	if f.failure != nil {
		kind = wire.Fabric
		f.conn.wire.Reject(kind, "flush GPU memory: "+f.failure.Error())
	}
	e.finish(f.token, kind)
	e.flushes.count--
	f.conn.flushes--
	f.conn.update()
	*f = flush{}
	e.flushes.spare = append(e.flushes.spare, f)
}
