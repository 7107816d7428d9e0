package msg

import (
	"errors"
	"strings"
	"syscall"

	"github.com/weft/weft/internal/fabric"
)

// hello is what a dial says: its purpose, and then a name.
type hello string

const (
	// forPackets is followed by the address of the dialler's own listener.
	forPackets hello = "weft1p"
	// forPieces is followed by the token of a port.
	forPieces hello = "weft1d"
	// forReadBack is followed by the token of the rail's loop.
	forReadBack hello = "weft1r"
)

// answer accepts a dial that names something which is here now, and rejects any other.
func (r *rail) answer(request *fabric.Request) {
	said := string(request.Data)
	named := func(purpose hello) (string, bool) { return strings.CutPrefix(said, string(purpose)) }
	if address, ok := named(forPackets); ok && r.hub.CheckName([]byte(address)) == nil {
		r.pathTo(address).accept(request)
	} else if token, ok := named(forPieces); ok && r.ports[token] != nil {
		r.ports[token].accept(request)
	} else if token, ok := named(forReadBack); ok && token != "" && token == r.loop.token {
		r.loop.accept(r, request)
	} else {
		request.Reject()
	}
}

// diallerLeft tells whether a dial could not be accepted only because it had been given up.
func diallerLeft(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EINVAL)
}
