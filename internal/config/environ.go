package config

/*
#include <stdlib.h>

extern char **environ;

static char **load_environ(void) { return __atomic_load_n(&environ, __ATOMIC_ACQUIRE); }
static void store_environ(char **next) { __atomic_store_n(&environ, next, __ATOMIC_RELEASE); }
*/
import "C"

import (
	"slices"
	"strings"
	"sync"
	"unsafe"
)

const pointerSize = unsafe.Sizeof((*C.char)(nil))

// publishing keeps two calls of Publish from losing each other's variable.
var publishing sync.Mutex

// Getenv returns a variable of the C environment, or "".
func Getenv(name string) string {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	return C.GoString(C.getenv(cName))
}

// Publish sets a variable in the C environment, for NCCL and libfabric to read.
//
// setenv may free the array that another thread is reading, so Publish swaps
// in a new array and never frees the old one. Publishing a value that is
// already there costs nothing, so repeated starts do not leak.
func Publish(name, value string) {
	publishing.Lock()
	defer publishing.Unlock()
	if Getenv(name) == value {
		return
	}
	prefix := name + "="
	next := slices.DeleteFunc(entries(), func(entry *C.char) bool {
		return strings.HasPrefix(C.GoString(entry), prefix)
	})
	// A pointer to the old array is kept behind the terminator, so that leak checkers do not report
	// it.
	next = append(next, C.CString(prefix+value), nil, (*C.char)(unsafe.Pointer(C.load_environ())))
	// calloc, because Go's write barrier reads the pointers that it overwrites.
	array := (**C.char)(C.calloc(C.size_t(len(next)), C.size_t(pointerSize)))
	if array == nil {
		panic("config: out of memory")
	}
	copy(unsafe.Slice(array, len(next)), next)
	C.store_environ(array)
}

// entries copies the array of NAME=value strings.
func entries() []*C.char {
	var all []*C.char
	for p := C.load_environ(); p != nil && *p != nil; p = (**C.char)(unsafe.Add(unsafe.Pointer(p), pointerSize)) {
		all = append(all, *p)
	}
	return all
}

func environment() map[string]string {
	env := make(map[string]string)
	// Backwards, so that the first of two equal names wins, as in getenv.
	for _, entry := range slices.Backward(entries()) {
		name, value, _ := strings.Cut(C.GoString(entry), "=")
		env[name] = value
	}
	return env
}
