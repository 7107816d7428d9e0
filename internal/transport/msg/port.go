package msg

import (
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
	"github.com/weft/weft/internal/transport/ofi"
)

const tokenSize = 12

var errNotAimed = errors.New("the peer has not said where its pieces go")

// port is the connections for one link's pieces: one that it dials to send
// them, and one that the peer dials.
//
// Its address is a random token, which a dial must name, and then the rail's
// listener. Keys belong to the whole domain, so it is the token that keeps a late
// dial from carrying a write past a fence.
type port struct {
	path     *path
	token    string // empty while it is being replaced, and once it is closed
	target   string // the address of the peer's port
	out, in  *conn
	receives int // tagged ones that are posted

	replacements []replacement
	closed       bool
}

// replacement is a caller of Replace that is still waiting.
type replacement struct {
	closed   func()
	reopened func(error)
}

func newToken() string {
	var token [tokenSize]byte
	rand.Read(token[:])
	return string(token[:])
}

func (p *port) open(to *path) {
	p.path, p.token = to, newToken()
	to.rail.ports[p.token] = p
}

func (p *port) Address() string {
	if p.token == "" {
		return ""
	}
	return p.token + p.path.rail.address
}

func (p *port) aim(address string) {
	if address != p.target {
		p.target = address
		p.out.fail(transport.ErrReplaced)
	}
}

func (p *port) send(op uint32, o operation) error {
	c := p.out
	if c == nil {
		switch {
		case p.token == "":
			return transport.ErrAgain
		case p.target == "":
			return errNotAimed
		case len(p.target) <= tokenSize:
			return fmt.Errorf("the peer's address for pieces has %d bytes, which is too few", len(p.target))
		}
		c = &conn{rail: p.path.rail, user: p}
		p.out = c
		c.dial(p.target[tokenSize:], p.options(pieceDepth), forPieces+hello(p.target[:tokenSize]))
	}
	return c.submit(op, o)
}

func (p *port) options(depth int) fabric.ConnOptions {
	if p.path.rail.owner.traits.Tagged {
		return fabric.ConnOptions{Role: fabric.Tagged, Depth: depth}
	}
	return fabric.ConnOptions{Role: fabric.Writes, Depth: depth}
}

func (p *port) receive(op uint32, buffer fabric.Buffer, tag uint64) error {
	r := p.path.rail
	if p.token == "" {
		return transport.ErrAgain
	}
	if err := r.hub.RecvTagged(int(op), buffer, tag); err != nil {
		return ofi.Translate(err)
	}
	r.operations[op] = operation{verb: recvTagged, port: p}
	p.receives++
	return nil
}

// accept takes the peer's dial. The peer's port sends on one connection at a time, so an earlier
// one is dead.
func (p *port) accept(request *fabric.Request) {
	p.in.fail(errSuperseded)
	p.in = p.path.rail.accept(request, p, p.options(1))
}

func (p *port) up(*conn)   {}
func (p *port) gone(*conn) {}

func (p *port) down(c *conn) {
	switch c {
	case p.out:
		p.out = nil
	case p.in:
		p.in = nil
	}
}

// Replace drops the port's token and fails its connections. The rail's next step closes them, in
// closeDoomed, and then calls reopen.
func (p *port) Replace(closed func(), reopened func(error)) {
	if r := p.path.rail; len(p.replacements) == 0 {
		p.shut()
		r.expectStep()
		r.replacing = append(r.replacing, p)
	}
	p.replacements = append(p.replacements, replacement{closed, reopened})
}

func (p *port) shut() {
	delete(p.path.rail.ports, p.token)
	p.token = ""
	p.out.fail(transport.ErrReplaced)
	p.in.fail(transport.ErrReplaced)
}

// eachReceive visits the port's posted receives.
func (p *port) eachReceive(visit func(op int)) {
	operations := p.path.rail.operations
	for op := 0; p.receives > 0 && op < len(operations); op++ {
		if operations[op].port == p {
			visit(op)
		}
	}
}

// cancelReceives cancels the port's tagged receives. That is safe only after its connections have
// closed, when no message can be on its way to one.
func (p *port) cancelReceives() { p.eachReceive(p.path.rail.hub.Cancel) }

// reopen ends a replacement.
func (p *port) reopen() {
	p.eachReceive(func(op int) { p.path.rail.ended(uint32(op), 0, fabric.ErrCanceled) })
	waiting := p.replacements
	p.replacements = nil
	for _, w := range waiting {
		w.closed()
	}
	if !p.closed && len(p.replacements) == 0 {
		p.open(p.path)
	}
	for _, w := range waiting {
		w.reopened(nil)
	}
}

func (p *port) close() {
	p.closed = true
	p.shut()
}
