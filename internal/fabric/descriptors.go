package fabric

// #include "descriptors.h"
import "C"

import (
	"errors"
	"fmt"
	"sync"
	"syscall"

	"github.com/weft/weft/internal/base/shortage"
)

// closeDescriptorsOnExec makes every descriptor that libfabric opens from now on
// close-on-exec. Call it once libfabric has loaded its providers.
var closeDescriptorsOnExec = sync.OnceFunc(func() { C.weft_redirect_descriptor_calls() })

// Starved returns a shortage while libfabric cannot make or accept a connection for lack of
// descriptors, which its TCP providers do not report. Ask it before blaming a silence on a peer.
// While all is well it makes no system call.
func Starved() error {
	if latestShortage() == nil {
		return nil
	}
	if err := shortage.Descriptors(1); err != nil {
		return fmt.Errorf("libfabric cannot open a connection: %w", err)
	}
	return nil
}

// latestShortage returns the error of libfabric's latest attempt to make a descriptor, if there was none to be had.
func latestShortage() error {
	if errno := syscall.Errno(C.weft_latest_errno()); errno == syscall.EMFILE || errno == syscall.ENFILE {
		return errno
	}
	return nil
}

// An opening is one attempt to open something on a NIC. It ignores shortages from
// before its start. It does not clear them, because Starved still needs them.
type opening struct {
	nic   *NIC
	calls C.uint
}

func (n *NIC) opening() opening { return opening{n, C.weft_descriptor_calls()} }

// failed names a lack of descriptors in the error, if there was one during the attempt. Providers
// often report that as EIO.
func (o opening) failed(operation string, cause error) error {
	if lack := latestShortage(); lack != nil && C.weft_descriptor_calls() != o.calls && !errors.Is(cause, lack) {
		cause = fmt.Errorf("%w: %w", cause, lack)
	}
	return o.nic.failed(operation, cause)
}
