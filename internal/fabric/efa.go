package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"strconv"
	"time"
	"unsafe"
)

// The EFA provider has two fabrics. efa-direct is a thin layer over the NIC.
// efa adds a protocol of its own, with a handshake, numbered messages and several
// ways of moving a long one, and most of what is here works round faults in that.
// docs/providers.md lists them.

const (
	// efaOnePacket is the longest message that fits one of the NIC's packets
	// beside any of the efa fabric's headers.
	efaOnePacket = 8800
	// efaReadVariable names the length from which a message is read by its receiver, and not streamed.
	efaReadVariable = "FI_EFA_INTER_MIN_READ_MESSAGE_SIZE"
	// efaUnasked is the longest message that the efa fabric sends without waiting
	// for its receiver.
	efaUnasked = 64 << 10
	// efaNoQueuePair is the status with which the far NIC answers for an endpoint that it does not have.
	efaNoQueuePair = 9
	// efaUnresponsive is the status with which a NIC gives up on a link. The efa
	// fabric turns it into efaPeerUnresponsive once it has shaken hands with the peer.
	efaUnresponsive     = 13
	efaPeerUnresponsive = 4124
	// efaEventInterval is how many reads of a CQ pass between looks at the event queue.
	efaEventInterval = 256
)

var errEmulatedWrites = errors.New("this EFA device only emulates writes; use WEFT_PROTOCOL=sendrecv")

func (n *NIC) isEFA() bool { return n.provider.core() == "efa" }

// efaBefore reports whether this is the efa fabric of a release before v.
func (n *NIC) efaBefore(v version) bool { return n.Provider == "efa" && n.api() < v }

// TaggedCaveat says why aborting a tagged transfer on this NIC may crash, or nothing if it cannot.
func (n *NIC) TaggedCaveat() string {
	size, err := strconv.Atoi(getenv(efaReadVariable))
	if !n.efaBefore(v2_5) || n.api() >= v1_18 && err == nil && size <= efaOnePacket+1 {
		return ""
	}
	return fmt.Sprintf("an abort may crash this release of libfabric under sendrecv; use libfabric 2.5 or newer, or 1.18 or newer with %s unset", efaReadVariable)
}

// CloseCaveat says why closing an endpoint on this NIC may take long, or nothing if it should not.
func (n *NIC) CloseCaveat() string {
	if !n.efaBefore(v2_5) {
		return ""
	}
	return "this release of libfabric waits until the NIC gives up on a cut link; libfabric 2.5 and newer do not"
}

// EndpointGone reports whether an operation failed because the far NIC answered
// that the endpoint does not exist. A cut link or a frozen process never gives
// that answer. Only EFA tells; elsewhere the result is always false.
func (n *NIC) EndpointGone(c *Completion) bool {
	return c.Err != 0 && c.Detail == efaNoQueuePair && n.isEFA()
}

// describeEFA edits the description from which an endpoint is opened.
func (n *NIC) describeEFA(info *C.struct_fi_info, o EndpointOptions) {
	if n.Traits.Mediated && o.Ops > 0 {
		// By default an endpoint pins some 100 MB of packets, a third of them for sends.
		info.tx_attr.size = min(info.tx_attr.size, C.size_t(o.Ops)+spareReceives)
	}
	if o.spare { // it receives only handshakes
		info.rx_attr.size = min(info.rx_attr.size, spareReceives)
	}
	if !n.efaBefore(v2_5) {
		return
	}
	// The provider would retry for ever what a frozen peer has no room for, and
	// fi_close would wait for that. This makes such a send fail.
	info.domain_attr.resource_mgmt = C.FI_RM_DISABLED
}

// configureEFA sets the options that must precede fi_enable.
func (e *Endpoint) configureEFA(o EndpointOptions) error {
	// NCCL has its own path within a host, and EFA's would bypass the ordering below.
	if status := e.setFlag(C.WEFT_OPT_SHARED_MEMORY_PERMITTED, false); status != 0 && !unsupported(status) {
		return check("set FI_OPT_SHARED_MEMORY_PERMITTED", status)
	}
	switch o.Role {
	case Writes:
		if e.emulates(C.WEFT_OPT_EFA_EMULATED_WRITE) {
			return errEmulatedWrites
		}
		e.ordered128 = e.setFlag(C.WEFT_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, true) == 0
	case Tagged:
		e.ordered128 = e.setFlag(C.WEFT_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, true) == 0
	case Frames:
	}
	return e.bindEvents()
}

// emulates asks whether writes or reads are emulated. A release too old to answer emulates them.
func (e *Endpoint) emulates(option C.int) bool {
	emulated, size := C.bool(true), C.size_t(C.sizeof_bool)
	status := C.fi_getopt(&e.fid.fid, C.FI_OPT_ENDPOINT, option, unsafe.Pointer(&emulated), &size)
	return status != 0 || bool(emulated)
}

// bindEvents gives the provider a place for errors that belong to no operation,
// such as a failed handshake. Without one, it aborts the process.
func (e *Endpoint) bindEvents() error {
	attr := C.struct_fi_eq_attr{wait_obj: C.FI_WAIT_NONE}
	var events *C.struct_fid_eq
	if err := check("fi_eq_open", C.fi_eq_open(e.cq.domain.fabric.fid, &attr, &events, nil)); err != nil {
		return err
	}
	e.events = events
	return check("bind the event queue", C.fi_ep_bind(e.fid, &events.fid, 0))
}

// startMediating prepares an enabled endpoint of the efa fabric for mediate.
func (e *Endpoint) startMediating(av *AV, o EndpointOptions) error {
	switch {
	case o.Role == Frames && !o.spare:
		e.detour = newDetour(av, o.Ops)
	case o.Role == Tagged && (e.nic.efaBefore(v2_1) || !e.nic.efaBefore(v2_5)):
		e.closing = &closing{av: av, pending: make([]bool, o.Ops),
			fragile: e.nic.efaBefore(v2_1), native: !e.emulates(C.WEFT_OPT_EFA_EMULATED_READ)}
	}
	// The provider gives the NIC its receive buffers at the first read. Until then it refuses every packet.
	_, err := e.cq.Read()
	return err
}

// mediate sees every completion of an endpoint under Traits.Mediated, for the workarounds that keep
// state for each operation. It may add completions of its own.
func (e *Endpoint) mediate(done []Completion) ([]Completion, error) {
	if e.reads++; e.reads%efaEventInterval == 0 {
		done = e.takeEvents(done)
	}
	if e.closing != nil {
		e.closing.ended(done)
	}
	if e.detour != nil {
		return e.detour.ended(done)
	}
	return done, nil
}

// takeEvents reports the event queue's errors as failures of no operation, as far as done has room.
func (e *Endpoint) takeEvents(done []Completion) []Completion {
	for len(done) < cap(done) {
		event := C.weft_eq_failure(e.events)
		if !event.found {
			break
		}
		done = append(done, Completion{Op: -1, Err: failureErrno(event.err), Detail: int32(event.prov_errno)})
	}
	return done
}

// probeEFA corrects the traits with what only an endpoint can tell: whether
// writes are native, and efa-direct's separate limits for sends and writes.
// An instance's NICs are alike, so the first that opens speaks for all.
func probeEFA(nics []*NIC) (err error) {
	correct := func(e *Endpoint) {
		for _, nic := range nics {
			e.correctEFA(&nic.Traits)
		}
	}
	// Giving up on a NIC that is only busy would put this rank on another fabric than its peers.
	for try := range OpenTries {
		time.Sleep(time.Duration(try) * RetryPause)
		for _, nic := range nics {
			if err = nic.withEndpoint(correct); err == nil {
				return nil
			}
		}
	}
	return err
}

func (e *Endpoint) correctEFA(t *Traits) {
	t.Write = t.Write && !e.emulates(C.WEFT_OPT_EFA_EMULATED_WRITE)
	t.MaxWrite = e.limit(C.WEFT_OPT_MAX_RMA_SIZE, t.MaxWrite)
	t.MaxMessage = e.limit(C.WEFT_OPT_MAX_MSG_SIZE, t.MaxMessage)
	if e.nic.efaBefore(v2_5) && e.emulates(C.WEFT_OPT_EFA_EMULATED_READ) {
		t.MaxMessage = min(t.MaxMessage, efaUnasked) // a longer one could only be streamed; see defaults
	}
	t.MaxFrame = t.MaxMessage
	if t.Mediated {
		t.MaxFrame = min(t.MaxFrame, efaOnePacket)
	}
	// Injects are switched off. One takes a place in the CQ that is not counted anywhere, and when
	// it fails, nothing says which peer it was for.
	t.InjectSize = 0
	t.KnownPeersOnly = true
	t.UnguardedCQ = t.Write && !t.RxCQData
}
