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
	incarnation, secret uint64
	listener, process   uint32
	provider, host      string
	addresses           []string // of the first rails
}

// encode fits in as many addresses as leave room for some of the host's name,
// but two before any of it, so that a cut first rail does not stop a handshake.
func (h *Handle) encode() ([]byte, error) {
	const hostRoom = 24
	b := append(make([]byte, 0, HandleSize), handleMagic...)
	b = append(b, OldestVersion, NewestVersion)
	b = order.AppendUint64(order.AppendUint64(b, h.incarnation), h.secret)
	b = order.AppendUint32(order.AppendUint32(b, h.listener), h.process)
	b = append(appendText(b, h.provider), 0)
	count := len(b) - 1
	for i, address := range h.addresses {
		room := HandleSize - len(b) - 2 // two lengths: the address's and the host's
		if i >= 2 {
			room -= min(len(h.host), hostRoom)
		}
		if len(address) > room {
			break
		}
		b = appendText(b, address)
		b[count]++
	}
	if b[count] == 0 {
		return nil, &Error{Kind: Fabric, Cause: fmt.Sprintf(
			"an address of %d bytes does not fit in a handle of %d", len(h.addresses[0]), HandleSize)}
	}
	b = appendText(b, h.host[:min(len(h.host), HandleSize-len(b)-1)])
	return b[:HandleSize], nil
}

// ParseHandle decodes a listener's handle.
func ParseHandle(encoded []byte) (Handle, error) {
	if len(bytes.Trim(encoded, "\x00")) == 0 {
		return Handle{}, &Error{Kind: BadArgument, Cause: "the handle is blank: pass the one that listen filled"}
	}
	r := reader{rest: encoded}
	if string(r.take(uint64(len(handleMagic)))) != handleMagic {
		return Handle{}, &Error{Kind: BadArgument,
			Cause: "the handle is not one of weft's: every rank must use the same network plugin"}
	}
	if oldest, newest := r.uint8(), r.uint8(); !r.bad && commonVersion(oldest, newest) == 0 {
		return Handle{}, &Error{Kind: Incompatible, Cause: fmt.Sprintf(
			"no wire version in common: the listener speaks %d to %d and this end %d to %d; run the same weft on every host",
			oldest, newest, OldestVersion, NewestVersion)}
	}
	h := Handle{incarnation: r.uint64(), secret: r.uint64(), listener: r.uint32(), process: r.uint32()}
	h.provider = printable(r.text())
	for range r.railCount() {
		h.addresses = append(h.addresses, string(r.text()))
	}
	h.host = printable(r.text())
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
