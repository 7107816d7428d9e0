package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/weft/weft/internal/fabric"
)

const (
	cudaDeviceMemory   = 2 // CU_MEMORYTYPE_DEVICE
	cudaCaptureRelaxed = 2 // CU_STREAM_CAPTURE_MODE_RELAXED
)

var errNoGPU = errors.New("the driver sees no GPU")

// cuda is NVIDIA's driver API.
type cuda struct {
	gpus int

	deviceGet, pointerAttributes, memAlloc, memFree unsafe.Pointer
	currentContext, currentDevice, push, pop        unsafe.Pointer
	primaryState, primaryRetain, primaryRelease     unsafe.Pointer
	errorName, exchangeCaptureMode, exportRange     unsafe.Pointer // may be nil
}

func startCUDA(lib *library) (vendorAPI, error) {
	initialize, count := lib.require("cuInit"), lib.require("cuDeviceGetCount")
	c := &cuda{
		deviceGet:           lib.require("cuDeviceGet"),
		pointerAttributes:   lib.require("cuPointerGetAttributes"),
		memAlloc:            lib.require("cuMemAlloc_v2"),
		memFree:             lib.require("cuMemFree_v2"),
		currentContext:      lib.require("cuCtxGetCurrent"),
		currentDevice:       lib.require("cuCtxGetDevice"),
		push:                lib.require("cuCtxPushCurrent_v2"),
		pop:                 lib.require("cuCtxPopCurrent_v2"),
		primaryState:        lib.require("cuDevicePrimaryCtxGetState"),
		primaryRetain:       lib.require("cuDevicePrimaryCtxRetain"),
		primaryRelease:      lib.require("cuDevicePrimaryCtxRelease_v2"),
		errorName:           lib.lookup("cuGetErrorName"),
		exchangeCaptureMode: lib.lookup("cuThreadExchangeStreamCaptureMode"),
		exportRange:         lib.lookup("cuMemGetHandleForAddressRange"),
	}
	if err := lib.complete(); err != nil {
		return nil, err
	}
	if err := c.check("cuInit", C.call_int(initialize, 0)); err != nil {
		return nil, err
	}
	var gpus C.int
	if err := c.check("cuDeviceGetCount", C.get_int(count, &gpus)); err != nil {
		return nil, err
	}
	if c.gpus = int(gpus); c.gpus == 0 {
		return nil, errNoGPU
	}
	return c, nil
}

func (c *cuda) check(call string, status C.int) error {
	if status == 0 {
		return nil
	}
	return failure(call, status, C.cuda_status_name(c.errorName, status))
}

func failure(call string, status C.int, name *C.char) error {
	if name == nil {
		return fmt.Errorf("%s: error %d", call, status)
	}
	return fmt.Errorf("%s: %s", call, C.GoString(name))
}

func (c *cuda) locate(ptr uintptr) (int, error) {
	var kind, device C.int
	status := C.cuda_pointer_attributes(c.pointerAttributes, C.uintptr_t(ptr), &kind, &device)
	if err := c.check("cuPointerGetAttributes", status); err != nil {
		return 0, err
	}
	if kind != cudaDeviceMemory {
		return 0, errors.New("it is host memory, or unknown to the driver")
	}
	return int(device), nil
}

func (c *cuda) enter() (int, func(), error) {
	device, leaveContext, err := c.enterContext()
	if err != nil || c.exchangeCaptureMode == nil {
		return device, leaveContext, err
	}
	// Otherwise allocating would spoil a graph that another thread is capturing.
	mode := C.int(cudaCaptureRelaxed)
	if C.get_int(c.exchangeCaptureMode, &mode) != 0 {
		return device, leaveContext, nil
	}
	return device, func() {
		C.get_int(c.exchangeCaptureMode, &mode)
		leaveContext()
	}, nil
}

// enterContext uses the thread's context if it has one. A new context costs
// hundreds of megabytes and, in exclusive mode, takes the GPU from its owner.
func (c *cuda) enterContext() (ordinal int, leave func(), err error) {
	if c.hasContext() {
		var device C.int // a device's handle is its ordinal
		err := c.check("cuCtxGetDevice", C.get_int(c.currentDevice, &device))
		return int(device), func() {}, err
	}
	ordinal = c.gpuInUse()
	leave, err = c.enterDevice(ordinal)
	return ordinal, leave, err
}

func (c *cuda) hasContext() bool {
	var context C.uintptr_t
	return C.get_word(c.currentContext, &context) == 0 && context != 0
}

// enterDevice leaves a thread's own context alone, since all GPUs share one address space.
func (c *cuda) enterDevice(ordinal int) (leave func(), err error) {
	if c.hasContext() {
		return func() {}, nil
	}
	var context C.uintptr_t
	var device C.int
	if err := c.check("cuDeviceGet", C.get_int_of(c.deviceGet, &device, C.int(ordinal))); err != nil {
		return nil, err
	}
	if err := c.check("cuDevicePrimaryCtxRetain", C.get_word_of(c.primaryRetain, &context, device)); err != nil {
		return nil, err
	}
	if err := c.check("cuCtxPushCurrent", C.call_word(c.push, context)); err != nil {
		C.call_int(c.primaryRelease, device)
		return nil, err
	}
	return func() {
		C.get_word(c.pop, &context)
		C.call_int(c.primaryRelease, device)
	}, nil
}

// gpuInUse returns a GPU on which the process has a context, or else the first.
func (c *cuda) gpuInUse() int {
	for ordinal := range c.gpus {
		var device, active C.int
		if C.get_int_of(c.deviceGet, &device, C.int(ordinal)) == 0 &&
			C.cuda_context_active(c.primaryState, device, &active) == 0 && active != 0 {
			return ordinal
		}
	}
	return 0
}

func (c *cuda) alloc(size uintptr) (uintptr, error) {
	var ptr C.uintptr_t
	err := c.check("cuMemAlloc", C.allocate(c.memAlloc, &ptr, C.size_t(size)))
	return uintptr(ptr), err
}

func (c *cuda) free(ptr uintptr) { C.call_word(c.memFree, C.uintptr_t(ptr)) }

func (c *cuda) export(ptr, size uintptr) (fabric.DMABuf, error) {
	if c.exportRange == nil {
		return fabric.DMABuf{}, errors.New("the driver is older than CUDA 11.7")
	}
	var fd C.int
	err := c.check("cuMemGetHandleForAddressRange", C.cuda_export(c.exportRange, C.uintptr_t(ptr), C.size_t(size), &fd))
	return fabric.DMABuf{FD: int(fd)}, err
}
