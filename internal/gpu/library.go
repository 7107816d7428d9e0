package gpu

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

type openMode int

const (
	fromDisk   openMode = C.RTLD_NOW | C.RTLD_LOCAL
	ifResident openMode = fromDisk | C.RTLD_NOLOAD
)

// A library is an open shared object.
type library struct {
	file    string
	handle  unsafe.Pointer
	missing []string // what require did not find
}

// openLibrary opens the first of the files that it can.
func openLibrary(files []string, mode openMode) (*library, error) {
	runtime.LockOSThread() // for dlerror
	defer runtime.UnlockOSThread()
	var reason string
	for _, file := range files {
		name := C.CString(file)
		handle := C.dlopen(name, C.int(mode))
		C.free(unsafe.Pointer(name))
		if handle != nil {
			return &library{file: file, handle: handle}, nil
		}
		reason = C.GoString(C.dlerror())
	}
	return nil, errors.New(reason)
}

// lookup returns a function of the library or its dependencies, or nil.
func (l *library) lookup(symbol string) unsafe.Pointer {
	name := C.CString(symbol)
	defer C.free(unsafe.Pointer(name))
	return C.dlsym(l.handle, name)
}

// require is lookup for a function whose absence makes complete fail.
func (l *library) require(symbol string) unsafe.Pointer {
	function := l.lookup(symbol)
	if function == nil {
		l.missing = append(l.missing, symbol)
	}
	return function
}

func (l *library) complete() error {
	if len(l.missing) > 0 {
		return fmt.Errorf("%s lacks %s", l.file, strings.Join(l.missing, ", "))
	}
	return nil
}
