package main

// #include "nccl_codes.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/weft/weft/actors"
	"github.com/weft/weft/internal/base/shortage"
	"github.com/weft/weft/internal/wire"
)

// result is one of NCCL's result codes.
type result = C.nccl_result_t

const (
	success         result = C.NCCL_SUCCESS
	systemError     result = C.NCCL_SYSTEM_ERROR
	internalError   result = C.NCCL_INTERNAL_ERROR
	invalidArgument result = C.NCCL_INVALID_ARGUMENT
	invalidUsage    result = C.NCCL_INVALID_USAGE
	remoteError     result = C.NCCL_REMOTE_ERROR
)

// logged marks an error that the engine has already warned about.
type logged struct{ error }

func (l logged) Unwrap() error { return l.error }

// connectionFailure marks the failure of a connection as logged, since the engine has warned of it.
// A close at either end is left unmarked: the engine does not warn of one, but it deserves a
// warning here, where NCCL was still waiting.
func connectionFailure(err error) error {
	if failure, ok := errors.AsType[*wire.Error](err); ok && isClose(failure.Kind) {
		return err
	}
	return logged{err}
}

func isClose(kind wire.Kind) bool {
	return kind == wire.Closed || kind == wire.PeerClosed || kind == wire.Stopped
}

func badArgument(format string, args ...any) error {
	return &wire.Error{Kind: wire.BadArgument, Cause: fmt.Sprintf(format, args...)}
}

// guard runs one call from the host. An error or a panic becomes a result code and one warning.
func guard(call string, run func() error) (code result) {
	defer contain(call, &code)
	debug.SetPanicOnFault(true) // a buffer that cannot be read must not end the host
	err := run()
	if err == nil {
		return success
	}
	if code = codeOf(err); code == systemError {
		err = shortage.Explain(err)
	}
	// NCCL's threads go on calling while the process exits. Their errors are expected, and not
	// logged.
	if _, said := errors.AsType[logged](err); !said && !core.exiting.Load() {
		log.Warn(call + ": " + err.Error())
	}
	return code
}

// contain, when deferred, keeps a panic from the host.
func contain(call string, code *result) {
	if cause := recover(); cause != nil {
		panicked := actors.Recovered(cause)
		log.Error(call+": "+panicked.Error(), "stack", string(panicked.Stack))
		*code = internalError
	}
}

func codeOf(err error) result {
	failure, ok := errors.AsType[*wire.Error](err)
	if !ok {
		return systemError
	}
	switch failure.Kind {
	case wire.BadArgument:
		return invalidArgument
	case wire.Truncated, wire.Incompatible, wire.Closed:
		return invalidUsage
	case wire.PeerClosed, wire.PeerLost, wire.Refused, wire.Violation, wire.Revoked:
		return remoteError
	case wire.Fabric, wire.Stopped:
		return systemError
	default:
		return internalError
	}
}
