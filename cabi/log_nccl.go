package main

/*
#include <stdlib.h>
#include "nccl_codes.h"

// Go cannot call a variadic function. The line is never the format: it may quote a peer.
static void log_line(nccl_debug_logger_t log, int warns, const char *line) {
  if (warns) log(NCCL_LOG_WARN, NCCL_ALL, "weft", 0, "%s", line);
  else log(NCCL_LOG_INFO, NCCL_INIT | NCCL_NET, "weft", 0, "%s", line);
}
*/
import "C"

import (
	"log/slog"
	"unsafe"
)

func throughNCCL(logger C.nccl_debug_logger_t) lineWriter {
	return func(level slog.Level, line string) {
		var warns C.int
		if level >= slog.LevelWarn {
			warns = 1
		}
		text := C.CString(line)
		defer C.free(unsafe.Pointer(text))
		C.log_line(logger, warns, text)
	}
}
