package msg

import (
	"errors"

	"github.com/weft/weft/internal/fabric"
	"github.com/weft/weft/internal/transport"
)

// pieceDepth is how many pieces one connection can have in flight, which is all that
// package flow allows. On verbs each costs memory, whether or not it is used.
const pieceDepth = 64

type verb uint8

const (
	none verb = iota // the operation's number is free
	write
	sendTagged
	recvTagged
	read
)

// operation is a write, a read, or a tagged send or receive that package flow has posted, until it
// ends.
type operation struct {
	verb   verb
	stage  stage
	conn   *conn // nil for a receive, which belongs to no connection
	port   *port // of a receive
	buffer fabric.Buffer
	target transport.Target
	word   uint64 // a write's data, or a tag
}

// submit posts an operation, or keeps it until the connection is ready. If the
// connection fails first, the operation ends with it.
func (c *conn) submit(op uint32, o operation) error {
	if c.ready {
		if err := c.post(op, &o); err != nil {
			return c.refused(err)
		}
	} else if len(c.waiting) < min(pieceDepth, c.rail.nic.Traits.TxDepth) {
		c.waiting = append(c.waiting, op)
	} else {
		return transport.ErrAgain
	}
	o.conn = c
	c.rail.operations[op] = o
	c.inFlight++
	return nil
}

func (c *conn) postWaiting() {
	for _, op := range c.waiting {
		if err := c.post(op, &c.rail.operations[op]); err != nil {
			c.fail(err)
			break
		}
	}
	c.waiting = nil
}

func (c *conn) post(op uint32, o *operation) error {
	switch o.verb {
	case write:
		return c.handle.Write(int(op), o.buffer, o.target.Address, o.target.Key, o.word, o.stage == receipted)
	case sendTagged:
		return c.handle.SendTagged(int(op), o.buffer, o.word, o.stage == receipted)
	default:
		return c.handle.Read(int(op), o.buffer, o.target.Address, o.target.Key)
	}
}

func (r *rail) ended(op uint32, length int, errno fabric.Errno) {
	o := &r.operations[op]
	if o.verb == none {
		return
	}
	var err error
	if errno != 0 {
		err = o.cause(errno)
	}
	if o.conn != nil {
		o.conn.inFlight--
	} else {
		o.port.receives--
	}
	r.moveTo(o, receipted)
	o.verb, o.conn, o.port = none, nil, nil
	r.events.Ended(r.index, op, length, err)
}

// cause returns the error of a failed operation, and fails its connection with it.
func (o *operation) cause(errno fabric.Errno) error {
	if o.conn == nil {
		if o.port.token == "" {
			return transport.ErrReplaced
		}
		return errno
	}
	o.conn.fail(broken(errno))
	return o.conn.failure
}

var errBroken = errors.New("the connection broke")

// broken rewords the error with which providers cancel the operations of a broken connection.
func broken(errno fabric.Errno) error {
	if errno == fabric.ErrCanceled {
		return errBroken
	}
	return errno
}
