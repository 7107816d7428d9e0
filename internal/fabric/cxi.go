package fabric

// #include "calls.h"
import "C"

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A cxi address is a NIC and a PID, which is like a port. Left to choose, the
// driver gives the lowest free PID, so a new data endpoint would get the address
// of the one that it replaces, and with it whatever was still on its way there.
// Data endpoints therefore take PIDs in rotation, above those that the driver
// is likely to hand to others.
const (
	firstPID = 128
	lastPID  = 510
	pidMask  = 1<<9 - 1 // of the address's first word
	pidTries = 64
)

// Each process starts at a place of its own, since those on one NIC share the PIDs.
var (
	pidStart  = rand.Uint32N(lastPID - firstPID + 1)
	pidsTaken atomic.Uint32
)

func (n *NIC) choosesPID(o EndpointOptions) bool {
	return n.Provider == "cxi" && o.Role != Frames && n.info.src_addrlen >= C.sizeof_uint32_t
}

// takePID puts the next PID into the description from which an endpoint is opened.
// A process's endpoints share the rotation, so it may have come round to that of former.
func takePID(info *C.struct_fi_info, former *Endpoint) (pid uint32) {
	for pid == 0 || former != nil && pid == former.pid {
		pid = firstPID + (pidStart+pidsTaken.Add(1))%(lastPID-firstPID+1)
	}
	word := (*uint32)(info.src_addr)
	*word = *word&^pidMask | pid
	return pid
}

// pidInUse reports whether an endpoint may have failed to open because another has its PID.
func pidInUse(err error) bool { return errors.Is(err, unix.ENOSPC) }

// copiesNoGPUMemory reports whether a provider that lacks FI_OPT_CUDA_API_PERMITTED
// is known not to need it. cxi, before libfabric 2.0, calls CUDA to copy two things:
// a message that meets no receive, which weft never sends from a GPU, and a
// small send, unless this variable leaves that to the NIC.
func (n *NIC) copiesNoGPUMemory() bool {
	return n.Provider == "cxi" && switchedOn("FI_CXI_DISABLE_NON_INJECT_MSG_IDC")
}
