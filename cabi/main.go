// Cabi is the Go core of the NCCL plugin, built as libweft-core.so.
//
// NCCL loads the C shim in the shim folder, which loads this core and calls it
// through the table in core.h. The core cannot be unloaded, so it outlives the
// shim: it stops the runtime when the shim goes, and starts another when one
// returns. It translates between NCCL's terms and the engine's, and decides nothing.
//
// NCCL is given numbers for contexts, listeners and regions, and the core looks every one up, so
// that closing something twice or too late is harmless. A comm is C memory, because the shim's data
// path reads it without entering Go.
//
// Read exports.go first: it has every call that the shim makes for messages, and rma_exports.go
// those for one-sided transfers. A send starts in shim/data.c, and goes from there straight to
// package progress. An abort starts at deregister in memory.go, and an unload at detach in
// plugin.go.
package main

// buildID is set by the Makefile, which gives the shim the same one.
var buildID string

func main() {}
