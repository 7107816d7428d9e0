package progress

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The runtime keeps these two reachable for the likes of gVisor.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// block is ppoll, but gives the goroutine's P up at once. An ordinary system call
// keeps it until Go's monitor thread takes it away. That stalls a program with
// one P, and makes the monitor wake some fifty times, at the callers' expense.
//
//go:nosplit
//go:norace
//go:nocheckptr
func block(fds []unix.PollFd, limit *unix.Timespec) {
	first := unsafe.Pointer(&fds[0])
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(first), uintptr(len(fds)), uintptr(unsafe.Pointer(limit)), 0, 0, 0)
	exitsyscall()
}
