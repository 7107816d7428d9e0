package msg

import (
	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// loop is a rail's connection to its own listener, through which its NIC reads local memory.
type loop struct {
	token   string
	out, in *conn
}

func (r *rail) readBack(op uint32, from transport.Target) error {
	l := &r.loop
	c := l.out
	if c == nil {
		c = &conn{rail: r, user: l}
		l.out, l.token = c, newToken()
		c.dial(r.address, fabric.ConnOptions{Role: fabric.Writes, Depth: pieceDepth}, forReadBack+hello(l.token))
	}
	return c.submit(op, operation{verb: read, buffer: r.buffers.lend(r.buffers.sink[:1]), target: from})
}

func (l *loop) accept(r *rail, request *fabric.Request) {
	l.in.fail(errSuperseded)
	l.in, l.token = r.accept(request, l, fabric.ConnOptions{Role: fabric.Writes, Depth: 1}), ""
}

func (l *loop) up(*conn)   {}
func (l *loop) gone(*conn) {}

func (l *loop) down(c *conn) {
	switch c {
	case l.out:
		l.out = nil
	case l.in:
		l.in = nil
	}
}
