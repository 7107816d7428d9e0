package main

// #include "core.h"
import "C"

import (
	"unsafe"

	"github.com/weft/weft/internal/wire"
)

//export weftInitOneSided
func weftInitOneSided(logger C.nccl_debug_logger_t, context *C.uintptr_t) C.nccl_result_t {
	return guard("init", func() error {
		if logger != nil {
			hostLog.use(throughNCCL(logger))
		}
		id := contextID(nextNumber())
		if err := core.openOneSided(id); err != nil {
			// NCCL asks at the start of every job, and few need these tables. So this is no warning.
			log.Info("one-sided transfers are off: " + err.Error())
			return logged{err}
		}
		*context = C.uintptr_t(id)
		return nil
	})
}

//export weftCountPhysicalDevices
func weftCountPhysicalDevices(count *C.int) C.nccl_result_t {
	return guard("devices", func() error {
		devices, err := core.countPhysicalDevices()
		*count = C.int(devices)
		return err
	})
}

//export weftConnectMesh
func weftConnectMesh(listener C.uintptr_t, handles *unsafe.Pointer, ranks, rank C.int, mesh **C.weft_mesh) C.nccl_result_t {
	return guard("connect", func() (err error) {
		if rank < 0 || rank >= ranks {
			return badArgument("rank %d does not exist: there are %d", rank, ranks)
		}
		*mesh, err = core.connectMesh(uint64(listener), unsafe.Slice((**handle)(unsafe.Pointer(handles)), ranks), int(rank))
		return err
	})
}

//export weftCloseMesh
func weftCloseMesh(mesh *C.weft_mesh) {
	guard("closeColl", func() error {
		if m, ok := take(&core, core.meshes, mesh); ok {
			m.close()
		}
		return nil
	})
}

//export weftRegisterWindow
func weftRegisterWindow(mesh *C.weft_mesh, memory *C.weft_memory, takesSignals C.bool, window **C.weft_window) C.nccl_result_t {
	return guard("regMrSym", func() (err error) {
		m, ok := get(&core, core.meshes, mesh)
		if !ok {
			return badArgument("the collComm is not open")
		}
		*window, err = m.register(memory, bool(takesSignals))
		return err
	})
}

//export weftDeregisterWindow
func weftDeregisterWindow(mesh *C.weft_mesh, window *C.weft_window) {
	guard("deregMrSym", func() error {
		if m, ok := get(&core, core.meshes, mesh); ok {
			m.deregister(window)
		}
		return nil
	})
}

//export weftExplainTransfer
func weftExplainTransfer(mesh *C.weft_mesh, rank, failedState C.uint32_t) C.nccl_result_t {
	return guard("test", func() error {
		kind := wire.Kind(failedState - C.WEFT_DONE)
		if m, ok := get(&core, core.meshes, mesh); ok {
			return m.explain(int(rank), kind)
		}
		return &wire.Error{Kind: kind, Cause: "the request failed"}
	})
}

//export weftCheckMesh
func weftCheckMesh(mesh unsafe.Pointer) C.nccl_result_t {
	return guard("progress", func() error {
		if m, ok := get(&core, core.meshes, (*C.weft_mesh)(mesh)); ok {
			return m.check()
		}
		return nil
	})
}
