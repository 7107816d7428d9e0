// Package shortage recognises the errors that mean that this process or this
// host has run out of something. Such an error says nothing about a peer, so it
// must never be reported as one's death.
package shortage

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Error is a failure for lack of a local resource.
type Error struct {
	Lack string // what has run out, and the cure
	Err  error  // what failed for lack of it; nil if nothing was tried
}

func (e *Error) Error() string {
	if e.Err == nil {
		return e.Lack
	}
	return e.Err.Error() + ": " + e.Lack
}

func (e *Error) Unwrap() error { return e.Err }

// Of returns err as a shortage, or nil if it is none. It knows libfabric's
// error numbers as well as the system's.
func Of(err error) error {
	if _, named := errors.AsType[*Error](err); named {
		return err
	}
	var lack string
	switch {
	case errors.Is(err, unix.EMFILE):
		lack = fmt.Sprintf("this process is out of descriptors: its limit on open files is %d; raise it with ulimit -n", fileLimit())
	case errors.Is(err, unix.ENFILE):
		lack = "this host is out of descriptors; raise the sysctl fs.file-max"
	case errors.Is(err, unix.ENOMEM):
		lack = "this process is out of memory; look at ulimit -v, ulimit -l and its container's limit"
	case errors.Is(err, unix.ENOBUFS):
		lack = "this host is out of network buffers; look at the sysctls net.ipv4.tcp_mem and net.ipv4.neigh.default.gc_thresh3"
	case errors.Is(err, unix.ENOSPC):
		lack = "this host is out of room; look at /dev/shm (docker run --shm-size) and the sysctl fs.epoll.max_user_watches"
	default:
		return nil
	}
	return &Error{Lack: lack, Err: err}
}

// Descriptors returns a shortage unless this process can open so many more.
func Descriptors(wanted int) error {
	for range wanted {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if short, ok := errors.AsType[*Error](Of(err)); ok {
			return &Error{Lack: short.Lack}
		} else if err != nil {
			return nil // a sandbox that forbids the call is no shortage
		}
		defer unix.Close(fd)
	}
	return nil
}

// Explain returns err with the shortage that lies behind it, if one does, and
// otherwise as it is. libfabric often turns a lack of descriptors into some other error.
func Explain(err error) error {
	const oneEndpoint = 8 // descriptors, all released again by the failed open
	if err == nil {
		return nil
	}
	if named := Of(err); named != nil {
		return named
	}
	if short, ok := errors.AsType[*Error](Descriptors(oneEndpoint)); ok {
		return &Error{Lack: short.Lack, Err: err}
	}
	return err
}

func fileLimit() uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for an unknown resource
	return limit.Cur
}
