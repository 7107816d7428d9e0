package wire

import (
	"bytes"
	"fmt"
)

// HandleSize is the size of an encoded handle.
const HandleSize = 120

// The magic number and the two versions keep their place in every version.
const handleMagic = "weft"

// Handle is what a connector needs to reach a listener.
type Handle struct {
	Listener uint32

	incarnation, secret uint64
	process             uint32
	provider, host      string
	addresses           []string // of the first rails
}

// Handle returns the encoded handle of one of the node's listeners. The rails'
// addresses come before the host's name, which is only for messages, since a
// handshake needs one working rail among them.
func (n *Node) Handle(listener uint32) ([]byte, error) {
	b := append(make([]byte, 0, HandleSize), handleMagic...)
	b = append(b, OldestVersion, NewestVersion)
	b = order.AppendUint64(order.AppendUint64(b, n.incarnation), n.secret)
	b = order.AppendUint32(order.AppendUint32(b, listener), n.config.Process)
	b = append(AppendText(b, n.provider), 0)
	count, previous := len(b)-1, ""
	for _, rail := range n.rails {
		longer := appendAddress(b, rail.Address, previous)
		if len(longer) >= HandleSize { // the host's length takes a byte
			break
		}
		b, previous = longer, rail.Address
		b[count]++
	}
	if b[count] == 0 {
		return nil, &Error{Kind: Fabric, Cause: fmt.Sprintf(
			"an address of %d bytes does not fit in a handle of %d", len(n.rails[0].Address), HandleSize)}
	}
	b = AppendText(b, n.config.Host[:min(len(n.config.Host), HandleSize-len(b)-1)])
	return append(b, make([]byte, HandleSize-len(b))...), nil
}

// appendAddress writes only the bytes in which an address differs from the one
// before, since a host's addresses are much alike. Each group of eight starts
// with a byte whose bits say which those are.
func appendAddress(b []byte, address, previous string) []byte {
	b = append(b, byte(len(address)))
	group := 0
	for i := range len(address) {
		if i%8 == 0 {
			group, b = len(b), append(b, 0)
		}
		if address[i] != byteAt(previous, i) {
			b[group] |= 1 << (i % 8)
			b = append(b, address[i])
		}
	}
	return b
}

func readAddress(r *Reader, previous string) string {
	address, differs := make([]byte, r.Uint8()), uint8(0)
	for i := range address {
		if i%8 == 0 {
			differs = r.Uint8()
		}
		if address[i] = byteAt(previous, i); differs>>(i%8)&1 != 0 {
			address[i] = r.Uint8()
		}
	}
	return string(address)
}

func byteAt(address string, i int) byte {
	if i < len(address) {
		return address[i]
	}
	return 0
}

// ParseHandle decodes a listener's handle.
func ParseHandle(encoded []byte) (Handle, error) {
	if len(bytes.Trim(encoded, "\x00")) == 0 {
		return Handle{}, &Error{Kind: BadArgument, Cause: "the handle is blank: pass the one that listen filled"}
	}
	r := Reader{rest: encoded}
	if string(r.Take(uint64(len(handleMagic)))) != handleMagic {
		return Handle{}, &Error{Kind: BadArgument,
			Cause: "the handle is not one of weft's: every rank must use the same network plugin"}
	}
	if oldest, newest := r.Uint8(), r.Uint8(); !r.bad && commonVersion(oldest, newest) == 0 {
		return Handle{}, &Error{Kind: Incompatible, Cause: fmt.Sprintf(
			"no wire version in common: the listener speaks %d to %d and this end %d to %d; run the same weft on every host",
			oldest, newest, OldestVersion, NewestVersion)}
	}
	h := Handle{incarnation: r.Uint64(), secret: r.Uint64(), Listener: r.Uint32(), process: r.Uint32(), provider: r.Text()}
	address := ""
	for range r.railCount() {
		address = readAddress(&r, address)
		h.addresses = append(h.addresses, address)
	}
	h.host = r.Text()
	if r.bad || len(h.addresses) == 0 {
		return Handle{}, &Error{Kind: BadArgument, Cause: "the handle is damaged"}
	}
	return h, nil
}

// commonVersion returns the newest version that both ends speak, or 0.
func commonVersion(oldest, newest uint8) uint8 {
	if version := min(newest, NewestVersion); version >= max(oldest, OldestVersion) {
		return version
	}
	return 0
}
