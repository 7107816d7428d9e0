package fabric

/*
#cgo CFLAGS: -O2 -Wall -Wno-deprecated-declarations
#cgo LDFLAGS: -lfabric -ldl
#include "calls.h"
*/
import "C"

import (
	"fmt"
	"syscall"
)

// Errno is a libfabric error number, positive. Those that libfabric shares
// with the system match their syscall.Errno under errors.Is.
type Errno int32

// The errors that callers tell apart.
const (
	// ErrAgain means that nothing was posted: read the CQ and try again.
	ErrAgain Errno = C.FI_EAGAIN
	// ErrCanceled is also how a broken connection appears.
	ErrCanceled Errno = C.FI_ECANCELED
	// ErrTruncated means that a message was larger than its receive.
	ErrTruncated Errno = C.FI_ETRUNC
)

func (e Errno) Error() string { return C.GoString(C.fi_strerror(C.int(e))) }

// Is reports whether target is the system's error of the same number.
func (e Errno) Is(target error) bool {
	system, ok := target.(syscall.Errno)
	return ok && e < C.FI_ERRNO_OFFSET && syscall.Errno(e) == system
}

// check turns the status of a libfabric call into an error that names the call.
func check(call string, status C.int) error {
	if status >= 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, Errno(-status))
}
