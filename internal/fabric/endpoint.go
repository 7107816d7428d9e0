package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Role is what an endpoint is for.
type Role uint8

// The roles.
const (
	Frames Role = iota // Inject, Send and Recv
	Writes             // Write and Read, and Recv under Traits.RxCQData
	Tagged             // SendTagged and RecvTagged, and Read under Traits.Read
)

// EndpointOptions configure an endpoint.
type EndpointOptions struct {
	Role         Role
	Ops          int  // how many operations can be outstanding; each is posted with an index below this
	DeviceMemory bool // fail unless the endpoint can safely move GPU memory
	// Replaces is a closed endpoint whose address this one must not get, or nil.
	Replaces *Endpoint

	spare bool // see detour
}

// Endpoint is an enabled reliable-datagram endpoint.
type Endpoint struct {
	entry entry
	nic   *NIC
	cq    *CQ
	fid   *C.struct_fid_ep  // nil once closed
	info  *C.struct_fi_info // from which it was opened

	contexts   unsafe.Pointer // one fi_context2 for each operation, in C memory
	ops        uint
	name       []byte
	ordered128 bool
	pid        uint32       // on cxi, if this package chose it
	shm        *shmEndpoint // nil on other providers

	// These are for EFA, and each is nil where it is not needed.
	events  *C.struct_fid_eq
	detour  *detour
	closing *closing
	reads   uint // of the CQ
}

// OpenEndpoint opens, binds and enables an endpoint. The AV and the CQ serve it
// alone, and no other after it.
func (d *Domain) OpenEndpoint(av *AV, cq *CQ, o EndpointOptions) (*Endpoint, error) {
	for try := 1; ; try++ {
		e, attempt := &Endpoint{nic: d.nic, cq: cq}, d.nic.opening()
		err := e.open(d, av, o)
		if err == nil {
			return e, nil
		}
		if closeErr := e.Close(); closeErr != nil || !d.nic.choosesPID(o) || !pidInUse(err) || try == pidTries {
			return nil, attempt.failed("open endpoint", errors.Join(err, closeErr))
		}
	}
}

func (e *Endpoint) open(d *Domain, av *AV, o EndpointOptions) error {
	if err := errors.Join(av.entry.usable(), e.cq.entry.usable(), e.nic.Traits.allow(o)); err != nil {
		return err
	}
	if e.cq.used {
		return errors.New("the completion queue has served another endpoint")
	}
	if err := e.create(d, av, o); err != nil {
		return err
	}
	if err := e.configure(o); err != nil {
		return err
	}
	if err := e.enable(); err != nil {
		return err
	}
	if e.contexts = C.calloc(C.size_t(o.Ops)+1, C.sizeof_struct_fi_context2); e.contexts == nil {
		return fmt.Errorf("allocate %d contexts: %w", o.Ops, unix.ENOMEM)
	}
	e.ops = uint(o.Ops)
	av.nameSize, av.shm = len(e.name), e.shm
	e.cq.endpoint, e.cq.used = e, true
	if e.nic.Traits.Mediated {
		return e.startMediating(av, o)
	}
	return nil
}

func (t Traits) allow(o EndpointOptions) error {
	switch {
	case o.Ops < 0:
		return fmt.Errorf("%d is not a number of operations", o.Ops)
	case o.Role == Writes && !t.Write:
		return fmt.Errorf("the provider lacks %s", NeedWrite)
	case o.Role == Tagged && !t.Tagged:
		return fmt.Errorf("the provider lacks %s", NeedTagged)
	case o.DeviceMemory && !t.DeviceMemory:
		return errors.New("the provider lacks device memory")
	}
	return nil
}

// create opens and binds the endpoint. After an error it still needs its Close.
func (e *Endpoint) create(d *Domain, av *AV, o EndpointOptions) error {
	info, err := e.describe(o)
	if err != nil {
		return err
	}
	var fid *C.struct_fid_ep
	var status C.int
	keepingSignals(func() { status = C.fi_endpoint(d.fid, info, &fid, nil) })
	if err := check("fi_endpoint", status); err != nil {
		C.fi_freeinfo(info)
		return err
	}
	e.fid, e.info = fid, info
	e.entry.enter(KindEndpoint, e.nic.Name, &av.entry, &e.cq.entry)

	// 1.17 crashes on closing an endpoint that has no AV. So the AV comes first,
	// and if that fails it is tried again, only for the sake of the rollback.
	if err := check("bind the address vector", C.fi_ep_bind(fid, &av.fid.fid, 0)); err != nil {
		C.fi_ep_bind(fid, &av.fid.fid, 0)
		return err
	}
	return check("bind the completion queue", C.fi_ep_bind(fid, &e.cq.fid.fid, C.FI_TRANSMIT|C.FI_RECV))
}

// enable makes the endpoint reachable, and learns its name.
func (e *Endpoint) enable() error {
	shm := e.nic.Provider == "shm"
	if shm {
		name := []byte(newSHMName() + "\x00")
		if err := check("fi_setname", C.fi_setname(&e.fid.fid, unsafe.Pointer(&name[0]), C.size_t(len(name)))); err != nil {
			return err
		}
	}
	var status C.int
	keepingSignals(func() { status = C.fi_enable(e.fid) })
	if err := check("fi_enable", status); err != nil {
		return err
	}
	name, size := make([]byte, maxName), C.size_t(maxName)
	if err := check("fi_getname", C.fi_getname(&e.fid.fid, unsafe.Pointer(&name[0]), &size)); err != nil {
		return err
	}
	e.name = slices.Clip(slices.Clone(name[:size]))
	var err error
	if shm {
		e.shm, err = newSHMEndpoint(unix.ByteSliceToString(e.name), &e.entry)
	}
	return err
}

// Name returns the address that peers insert into their AVs. It must not be changed.
func (e *Endpoint) Name() []byte { return e.name }

// Ordered128 reports whether the provider promised that each aligned 128 bytes
// of this endpoint's transfers land in order.
func (e *Endpoint) Ordered128() bool { return e.ordered128 }

// Close closes the endpoint, which takes back every buffer that was posted to
// it, without completions.
//
// On the efa fabric before libfabric 2.5 it waits for what the NIC has in flight,
// which on a cut link lasts until the NIC gives up. Meanwhile no queue of its
// domain can be read.
//
// An shm endpoint stays in the ledger, with its parents, for as long as
// another in this process may touch it.
func (e *Endpoint) Close() error {
	fid, contexts := e.fid, e.contexts
	closeEndpoint := func() error {
		if err := e.prepareClose(); err != nil {
			return err
		}
		if err := closeFID(&fid.fid); err != nil {
			return err
		}
		C.free(contexts)
		C.fi_freeinfo(e.info)
		if e.events != nil {
			return closeFID(&e.events.fid)
		}
		return nil
	}
	release := closeEndpoint
	if e.shm != nil {
		e.shm.retire()
		release = func() error { return e.shm.close(closeEndpoint) }
	}
	if err := e.entry.leave(release); err != nil {
		return err
	}
	if fid != nil {
		e.fid, e.contexts, e.ops, e.cq.endpoint = nil, nil, 0, nil
	}
	return nil
}

// prepareClose does what some providers need just before fi_close.
func (e *Endpoint) prepareClose() error {
	switch {
	case e.detour != nil:
		return e.detour.close()
	case e.closing != nil:
		return e.closing.abandon(e)
	}
	return nil
}
