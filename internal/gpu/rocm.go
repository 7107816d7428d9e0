package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/weft/weft/internal/fabric"
)

// rocm is AMD's HIP runtime, and the HSA runtime below it.
type rocm struct {
	currentDevice, pointerAttribute, memAlloc, memFree unsafe.Pointer
	errorName, exportRange                             unsafe.Pointer // may be nil
}

func startROCm(lib *library) (vendorAPI, error) {
	count := lib.require("hipGetDeviceCount")
	r := &rocm{
		currentDevice:    lib.require("hipGetDevice"),
		pointerAttribute: lib.require("hipPointerGetAttribute"),
		memAlloc:         lib.require("hipMalloc"),
		memFree:          lib.require("hipFree"),
		errorName:        lib.lookup("hipGetErrorName"),
		exportRange:      lib.lookup("hsa_amd_portable_export_dmabuf"),
	}
	if err := lib.complete(); err != nil {
		return nil, err
	}
	var gpus C.int
	if err := r.check("hipGetDeviceCount", C.get_int(count, &gpus)); err != nil {
		return nil, err
	}
	if gpus == 0 {
		return nil, errNoGPU
	}
	return r, nil
}

func (r *rocm) check(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return failure(call, status, C.hip_status_name(r.errorName, status))
}

// locate does not ask for the memory's type: ROCm 6 renumbered the answers.
func (r *rocm) locate(ptr uintptr) (int, error) {
	var device C.int
	if err := r.check("hipPointerGetAttribute", C.hip_pointer_device(r.pointerAttribute, C.uintptr_t(ptr), &device)); err != nil {
		return 0, err
	}
	if device < 0 {
		return 0, errors.New("it is unknown to the driver")
	}
	return int(device), nil
}

func (r *rocm) enter() (int, func(), error) {
	var device C.int
	err := r.check("hipGetDevice", C.get_int(r.currentDevice, &device))
	return int(device), func() {}, err
}

// enterDevice has nothing to do: providers ask HSA, which keeps no state in threads.
func (r *rocm) enterDevice(int) (func(), error) { return func() {}, nil }

func (r *rocm) alloc(size uintptr) (uintptr, error) {
	var ptr C.uintptr_t
	err := r.check("hipMalloc", C.allocate(r.memAlloc, &ptr, C.size_t(size)))
	return uintptr(ptr), err
}

func (r *rocm) free(ptr uintptr) { C.call_word(r.memFree, C.uintptr_t(ptr)) }

func (r *rocm) export(ptr, size uintptr) (fabric.DMABuf, error) {
	if r.exportRange == nil {
		return fabric.DMABuf{}, errors.New("this ROCm is too old")
	}
	var fd C.int
	var offset C.uint64_t
	if status := C.hsa_export(r.exportRange, C.uintptr_t(ptr), C.size_t(size), &fd, &offset); status != 0 {
		return fabric.DMABuf{}, failure("hsa_amd_portable_export_dmabuf", status, nil)
	}
	return fabric.DMABuf{FD: int(fd), Offset: uint64(offset)}, nil
}
