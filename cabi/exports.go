package main

// #include "core.h"
import "C"

import (
	"runtime/debug"
	"unsafe"

	"github.com/weft/weft/internal/base/plain"
	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/progress"
)

//export weftIsBuild
func weftIsBuild(id *C.char) C.bool { return C.GoString(id) == buildID }

//export weftAttach
func weftAttach() { guard("load", func() error { core.attach(); return nil }) }

//export weftDetach
func weftDetach(exiting C.bool) {
	guard("unload", func() error { core.detach(bool(exiting)); return nil })
}

//export weftInit
func weftInit(logger C.nccl_debug_logger_t, context *C.uintptr_t, cause *C.weft_cause) C.nccl_result_t {
	return guard("init", func() error {
		if logger != nil {
			hostLog.use(throughNCCL(logger))
		}
		id := sharedContext
		if context != nil {
			id = contextID(nextNumber())
		}
		if err := core.openContext(id); err != nil {
			err = shortage.Explain(err)
			copy(textRoom(cause.text[:]), plain.Text(err.Error()))
			return err
		}
		if context != nil {
			*context = C.uintptr_t(id)
		}
		return nil
	})
}

//export weftFinalize
func weftFinalize(context C.uintptr_t) {
	guard("finalize", func() error { return core.finalize(contextID(context)) })
}

//export weftCountDevices
func weftCountDevices(count *C.int) C.nccl_result_t {
	return guard("devices", func() error {
		devices, err := core.countDevices()
		*count = C.int(devices)
		return err
	})
}

//export weftDescribe
func weftDescribe(device C.int, description *C.weft_device) C.nccl_result_t {
	return guard("getProperties", func() error { return core.describe(int(device), description) })
}

//export weftFuse
func weftFuse(members *C.int, count C.int, outlivesUnload C.bool, device *C.int) C.nccl_result_t {
	return guard("makeVDevice", func() error {
		var group []int
		for _, member := range unsafe.Slice(members, count) {
			group = append(group, int(member))
		}
		index, err := core.fuse(group, bool(outlivesUnload))
		if err == nil {
			*device = C.int(index)
		}
		return err
	})
}

//export weftListen
func weftListen(context C.uintptr_t, device C.int, h unsafe.Pointer, listener *C.uintptr_t) C.nccl_result_t {
	return guard("listen", func() error {
		id, err := core.listen(contextID(context), int(device), (*handle)(h))
		*listener = C.uintptr_t(id)
		return err
	})
}

//export weftConnect
func weftConnect(context C.uintptr_t, device C.int, h unsafe.Pointer, comm **C.weft_comm) C.nccl_result_t {
	return guard("connect", func() (err error) {
		*comm, err = core.connect(contextID(context), int(device), (*handle)(h))
		return err
	})
}

//export weftAccept
func weftAccept(listener C.uintptr_t, comm **C.weft_comm) C.nccl_result_t {
	return guard("accept", func() (err error) {
		*comm, err = core.accept(uint64(listener))
		return err
	})
}

//export weftCloseListener
func weftCloseListener(listener C.uintptr_t) {
	guard("closeListen", func() error { core.closeListener(uint64(listener)); return nil })
}

//export weftCloseComm
func weftCloseComm(comm *C.weft_comm) {
	guard("close", func() error { core.closeComm(comm); return nil })
}

//export weftRegister
func weftRegister(comm *C.weft_comm, memory *C.weft_memory, region *C.uintptr_t) C.nccl_result_t {
	return guard("regMr", func() error {
		id, err := core.register(comm, memory)
		*region = C.uintptr_t(id)
		return err
	})
}

//export weftDeregister
func weftDeregister(region C.uintptr_t) {
	guard("deregMr", func() error { core.deregister(uint64(region)); return nil })
}

//export weftTurn
func weftTurn(engine unsafe.Pointer) {
	debug.SetPanicOnFault(true) // a fault in the turn then fails the domain, and not the host
	(*progress.Engine)(engine).Borrowed()
}

//export weftExplain
func weftExplain(comm *C.weft_comm, failedState C.uint32_t) C.nccl_result_t {
	return guard("test", func() error { return core.explain(comm, wire.Kind(failedState-C.WEFT_DONE)) })
}

//export weftTakeCensus
func weftTakeCensus(census *C.weft_census) {
	guard("census", func() error { takeCensus(census); return nil })
}
