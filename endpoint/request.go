package endpoint

import (
	"fmt"
	"log/slog"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

// Submit translates a request for the node. Its token is its place in requests.
func (w worker) Submit(r *progress.Request) {
	c := w.conns.get(r.Connection)
	if c == nil {
		w.engine.Finish(r, wire.Closed)
		return
	}
	token := w.requests.Add(r)
	buffers, cause := w.takeBuffers(c, r)
	if cause != "" {
		// Later messages would meet the wrong buffers, so the connection ends too.
		c.wire.Reject(wire.BadArgument, cause)
		w.engine.Finish(w.requests.Take(token), wire.BadArgument)
		return
	}
	switch r.Op {
	case progress.Send:
		c.wire.Send(token, buffers[0])
	case progress.Recv:
		c.wire.Receive(token, buffers)
	case progress.Flush:
		w.flush(c, token, buffers)
	default:
		c.wire.Peek(token, buffers[0], r.Op == progress.PeekAny)
	}
}

// takeBuffers checks a request's buffers and counts them as uses of their
// regions, or says what is wrong.
func (e *Endpoint) takeBuffers(c *Conn, r *progress.Request) ([]wire.Buffer, string) {
	if r.Count < 1 || r.Count > wire.GroupMax || r.Count > 1 && r.Op != progress.Recv && r.Op != progress.Flush {
		return nil, fmt.Sprintf("a request cannot have %d buffers", r.Count)
	}
	buffers := e.buffers[:r.Count]
	for i := range buffers {
		b := &r.Buffers[i]
		buffers[i] = wire.Buffer{Data: b.Data, Size: b.Size, Tag: b.Tag}
		if b.Size == 0 {
			b.Region = 0
		}
		if b.Region == 0 {
			continue
		}
		region := e.regions.get(b.Region)
		if cause := region.refusal(b, r.Op); cause != "" {
			return nil, cause
		}
		buffers[i].Region = region
	}
	for i := range buffers {
		if region := buffers[i].Region; region != nil {
			region.(*Region).use(c)
		}
	}
	return buffers, ""
}

func (e *Endpoint) finish(token uint32, failure wire.Kind) {
	r := e.requests.Take(token)
	for i := range r.Count {
		if id := r.Buffers[i].Region; id != 0 {
			e.regions.get(id).unuse()
		}
	}
	e.engine.Finish(r, failure)
}

// observer is the endpoint as the node reports to it.
type observer struct{ *Endpoint }

func (o observer) Filled(token uint32, index int, size, tag uint64) {
	b := &o.requests.Get(token).Buffers[index]
	b.Size, b.Tag = size, tag
}

func (o observer) Finished(token uint32, err *wire.Error) {
	if err == nil {
		o.finish(token, 0)
	} else {
		o.finish(token, err.Kind)
	}
}

func (o observer) Changed(changed *wire.Conn) {
	// One that still waits in a listener's backlog has no actor yet.
	if c := o.conns.get(changed.Token); c != nil {
		c.update()
	}
}

func (o observer) Knocked(l *wire.Listener) { o.listeners.Get(l.Token).update() }

func (o observer) Log(level slog.Level, text string) { o.journal.record(level, text) }
