// The part of NCCL's ABI that every version shares and that both the shim and the core speak.
#pragma once

typedef enum {
  NCCL_SUCCESS = 0,
  NCCL_SYSTEM_ERROR = 2,
  NCCL_INTERNAL_ERROR = 3,
  NCCL_INVALID_ARGUMENT = 4,
  NCCL_INVALID_USAGE = 5,
  NCCL_REMOTE_ERROR = 6,
} nccl_result_t;

enum { NCCL_NET_HANDLE_MAXSIZE = 128, NCCL_NET_MAX_REQUESTS = 32 };

enum { NCCL_PTR_HOST = 1, NCCL_PTR_CUDA = 2, NCCL_PTR_DMABUF = 4 };

typedef enum { NCCL_LOG_WARN = 2, NCCL_LOG_INFO = 3, NCCL_LOG_TRACE = 5 } nccl_debug_log_level;

// Subsystems. NCCL's default mask leaves NET out and applies to warnings too.
enum { NCCL_INIT = 0x1, NCCL_NET = 0x10, NCCL_ALL = -1 };

typedef void (*nccl_debug_logger_t)(nccl_debug_log_level level, unsigned long subsystems, const char *file, int line,
                                    const char *format, ...);
