package fabric

// #include "calls.h"
import "C"

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxName is the longest name that libfabric gives an endpoint.
const maxName = 256

// An EFA endpoint's name is its NIC's GID, then 2 bytes that number its queue pair, then a random key.
const efaQueuePairAt = 16

// FormatAddress renders an endpoint's name for people. Any bytes are safe to pass.
func (n *NIC) FormatAddress(name []byte) string {
	name = name[:min(len(name), maxName)]
	if at, ok := socketAddress(name); ok && isSocketFormat(n.format) {
		return at.String()
	}
	if n.format == C.FI_ADDR_STR {
		quoted := strconv.QuoteToASCII(string(bytes.TrimRight(name, "\x00")))
		return quoted[1 : len(quoted)-1]
	}
	if n.format == C.FI_ADDR_EFA && len(name) >= efaQueuePairAt+2 {
		return fmt.Sprintf("[%s]:%d", netip.AddrFrom16([16]byte(name)), binary.NativeEndian.Uint16(name[efaQueuePairAt:]))
	}
	return "0x" + hex.EncodeToString(name)
}

// checkName refuses a name that the provider would read past the end of, or
// misread. fi_av_insert takes no length, and names come from peers.
func (n *NIC) checkName(name []byte, size int) error {
	switch {
	case n.Provider == "shm":
		if !shmName.Match(name) {
			return errors.New("it is not the name of a weft shm endpoint")
		}
	case n.format == C.FI_ADDR_STR:
		if len(name) < 2 || len(name) > maxName || bytes.IndexByte(name, 0) != len(name)-1 {
			return errors.New("it is not a string")
		}
	case isSocketFormat(n.format) && len(name) != size && isSocketAddress(name):
		return errors.New("one host chose IPv4 and the other IPv6: set NCCL_SOCKET_FAMILY on every host, to a version that they all have")
	case len(name) != size || size == 0:
		return fmt.Errorf("it has %d bytes, and addresses here have %d", len(name), size)
	case len(bytes.Trim(name, "\x00")) == 0:
		return errors.New("it is blank")
	case isSocketFormat(n.format):
		if at, ok := socketAddress(name); !ok || at.Port() == 0 || at.Addr().IsUnspecified() {
			return errors.New("it is not an IP address and port")
		}
	}
	return nil
}

func isSocketAddress(name []byte) bool {
	_, ok := socketAddress(name)
	return ok
}

// socketAddress decodes a sockaddr_in or a sockaddr_in6.
func socketAddress(name []byte) (netip.AddrPort, bool) {
	var ip netip.Addr
	switch {
	case len(name) == unix.SizeofSockaddrInet4 && binary.NativeEndian.Uint16(name) == unix.AF_INET:
		ip = netip.AddrFrom4([4]byte(name[4:]))
	case len(name) == unix.SizeofSockaddrInet6 && binary.NativeEndian.Uint16(name) == unix.AF_INET6:
		ip = netip.AddrFrom16([16]byte(name[8:]))
	default:
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(name[2:])), true
}

// Addr is a peer endpoint's place in an AV.
type Addr uint64

// AV is an address vector: the peers that one endpoint can reach.
type AV struct {
	entry    entry
	nic      *NIC
	fid      *C.struct_fid_av
	nameSize int
	shm      *shmEndpoint    // under shm, its endpoint's state, which decides when libfabric is called
	kept     map[Addr][]byte // under EFA, every name that was inserted; see Remove
}

// OpenAV opens an empty address vector.
func (d *Domain) OpenAV() (*AV, error) {
	if err := d.entry.usable(); err != nil {
		return nil, d.nic.failed("open address vector", err)
	}
	attr := C.struct_fi_av_attr{_type: C.FI_AV_TABLE}
	var fid *C.struct_fid_av
	attempt := d.nic.opening()
	if err := check("fi_av_open", C.fi_av_open(d.fid, &attr, &fid, nil)); err != nil {
		return nil, attempt.failed("open address vector", err)
	}
	a := &AV{nic: d.nic, fid: fid, nameSize: int(d.nic.info.src_addrlen)}
	if d.nic.isEFA() {
		a.kept = make(map[Addr][]byte)
	}
	a.entry.enter(KindAV, d.nic.Name, &d.entry)
	return a, nil
}

// Insert adds the endpoint that has this Name. Pair each Insert with at most
// one Remove, and do not insert a name that is there already: only some
// providers count references.
func (a *AV) Insert(name []byte) (addr Addr, err error) {
	switch err = errors.Join(a.entry.usable(), a.nic.checkName(name, a.nameSize)); {
	case err != nil:
	case a.shm != nil:
		addr, err = a.shm.insert(a, unix.ByteSliceToString(name))
	case a.nic.Provider == "shm":
		err = errors.New("the address vector has no endpoint")
	default:
		addr, err = a.insert(name)
	}
	if err != nil {
		return 0, a.nic.failed("insert address "+a.nic.FormatAddress(name), err)
	}
	if a.kept != nil {
		a.kept[addr] = bytes.Clone(name)
	}
	return addr, nil
}

func (a *AV) insert(name []byte) (Addr, error) {
	var padded [maxName / 8]uint64 // aligned, and as long as any provider reads
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&padded)), maxName), name)
	var addr C.fi_addr_t
	inserted := C.fi_av_insert(a.fid, unsafe.Pointer(&padded), 1, &addr, 0, nil)
	if inserted == 0 {
		inserted = -C.FI_EADDRNOTAVAIL
	}
	return Addr(addr), check("fi_av_insert", inserted)
}

// Remove forgets an address. Nothing may be in flight to it, or posted to it afterwards.
//
// On EFA the entry stays until the AV closes, and a later Insert finds it. The entry counts the
// messages so far, and the peer would not expect that count to start again. The NIC also accepts
// writes only from a peer that has an entry.
func (a *AV) Remove(addr Addr) error {
	err := a.entry.usable()
	switch {
	case err != nil, a.kept != nil:
	case a.shm != nil:
		a.shm.remove(addr)
	default:
		err = a.remove(addr)
	}
	if err != nil {
		return a.nic.failed("remove address", err)
	}
	return nil
}

func (a *AV) remove(addr Addr) error {
	return check("fi_av_remove", C.fi_av_remove(a.fid, (*C.fi_addr_t)(&addr), 1, 0))
}

// Close closes the address vector, after its endpoint.
func (a *AV) Close() error {
	return a.entry.leave(func() error { return closeFID(&a.fid.fid) })
}
