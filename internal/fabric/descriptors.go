package fabric

// #include "descriptors.h"
import "C"

import (
	"fmt"
	"sync"
	"syscall"

	"github.com/weft/weft/internal/shortage"
)

// closeDescriptorsOnExec makes every descriptor that libfabric opens from now on
// close-on-exec. Call it once libfabric has loaded its providers.
var closeDescriptorsOnExec = sync.OnceFunc(func() { C.weft_redirect_descriptor_calls() })

// Starved returns a shortage while libfabric cannot make or accept a connection
// for lack of descriptors, which its TCP providers keep to themselves. Ask it
// before blaming a silence on a peer. While all is well it makes no system call.
func Starved() error {
	if errno := syscall.Errno(C.weft_socket_errno()); errno != syscall.EMFILE && errno != syscall.ENFILE {
		return nil
	}
	if err := shortage.Descriptors(1); err != nil {
		return fmt.Errorf("libfabric cannot open a connection: %w", err)
	}
	return nil
}
