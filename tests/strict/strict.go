// Package strict lets Go tests build the strict fabric, and steer it from a
// process into which it is preloaded. README.md describes the fabric.
package strict

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include "strict.h"

#define PRELOADED(function) ((__typeof__(function) *)dlsym(RTLD_DEFAULT, #function))

static int preloaded(void) { return PRELOADED(strict_calls) != NULL; }
static void fail_call(long n) { PRELOADED(strict_fail_call)(n); }
static const char *failed_call(void) { return PRELOADED(strict_failed_call)(); }
static void limit_registrations(size_t bytes) { PRELOADED(strict_limit_registrations)(bytes); }
static void set_context(int current) { PRELOADED(strict_set_context)(current); }
static void *device_alloc(size_t size) { return PRELOADED(strict_device_alloc)(size); }
static void device_free(void *memory) { PRELOADED(strict_device_free)(memory); }
static void *device_view(void *address) { return PRELOADED(strict_device_view)(address); }
static int device_dmabuf(void *address, uint64_t *offset) { return PRELOADED(strict_device_dmabuf)(address, offset); }
*/
import "C"

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"unsafe"
)

// Build compiles the library for the length of a test, and returns the value for LD_PRELOAD.
func Build(t testing.TB) string {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "make", "-C", filepath.Dir(source), "BUILD="+dir).CombinedOutput(); err != nil {
		t.Fatalf("build the strict fabric: %v\n%s", err, out)
	}
	return filepath.Join(dir, "libstrict.so")
}

// Preloaded reports whether the library is in this process. What follows needs it to be.
func Preloaded() bool { return C.preloaded() != 0 }

// FailCall makes the nth libfabric call from now fail; 0 makes none.
func FailCall(n int) { C.fail_call(C.long(n)) }

// FailedCall names the call that was made to fail, or returns "" if it has not come.
func FailedCall() string { return C.GoString(C.failed_call()) }

// LimitRegistrations refuses larger registrations; 0 lifts the limit.
func LimitRegistrations(bytes int) { C.limit_registrations(C.size_t(bytes)) }

// GPU stands for the driver in a query of package fabric.
type GPU struct{}

// OnDevice calls use on a thread that has a CUDA context.
func (GPU) OnDevice(_ int, use func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	C.set_context(1)
	defer C.set_context(0)
	return use()
}

// DeviceMemory returns memory that the CPU cannot touch, and a view of it that
// the CPU can. It is freed when the test ends.
func DeviceMemory(t testing.TB, size int) (memory unsafe.Pointer, view []byte) {
	memory = C.device_alloc(C.size_t(size))
	t.Cleanup(func() { C.device_free(memory) })
	return memory, unsafe.Slice((*byte)(C.device_view(memory)), size)
}

// DMABuf returns a descriptor, which the caller closes, and the address's offset in it.
func DMABuf(address unsafe.Pointer) (fd int, offset uint64) {
	var at C.uint64_t
	fd = int(C.device_dmabuf(address, &at))
	return fd, uint64(at)
}
