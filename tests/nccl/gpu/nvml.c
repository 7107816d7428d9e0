// What NVML says about the GPUs. They have NVLinks only in a rack, where all lead to its switch.
#include "gpu.h"

enum { NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6 };
enum { NVLINKS = 12 };

typedef uintptr_t handle_t;  // the GPU's number plus 1

static int answer(unsigned *out, unsigned value) {
  *out = value;
  return SUCCESS;
}

ALWAYS_RETURNS(SUCCESS, nvmlInit)
ALWAYS_RETURNS(SUCCESS, nvmlInit_v2)
ALWAYS_RETURNS(SUCCESS, nvmlShutdown)
ALWAYS_RETURNS(SUCCESS, nvmlDeviceGetPlatformInfo)
ALWAYS_RETURNS(NVML_NOT_SUPPORTED, nvmlDeviceGetName)
ALWAYS_RETURNS(NVML_NOT_SUPPORTED, nvmlDeviceGetMemoryErrorCounter)
ALWAYS_RETURNS(NVML_NOT_SUPPORTED, nvmlDeviceGetPciInfoExt)
ALWAYS_RETURNS(NVML_NOT_SUPPORTED, nvmlDeviceGetPcieLinkMaxSpeed)
ALWAYS_RETURNS(NVML_NOT_SUPPORTED, nvmlSystemGetDriverVersion)

EXPORT const char *nvmlErrorString(int status) { return "not supported by the stand-in GPU"; }
EXPORT int nvmlDeviceGetCount_v2(unsigned *count) { return answer(count, gpu_count()); }
EXPORT int nvmlDeviceGetIndex(handle_t handle, unsigned *gpu) { return answer(gpu, handle - 1); }
EXPORT int nvmlDeviceGetCurrPcieLinkGeneration(handle_t handle, unsigned *generation) { return answer(generation, 5); }
EXPORT int nvmlDeviceGetCurrPcieLinkWidth(handle_t handle, unsigned *lanes) { return answer(lanes, 16); }

EXPORT int nvmlDeviceGetHandleByIndex(unsigned gpu, handle_t *handle) {
  *handle = gpu + 1;
  return SUCCESS;
}

EXPORT int nvmlDeviceGetHandleByPciBusId(const char *address, handle_t *handle) {
  int bus = strtol(strchr(address, ':') + 1, NULL, 16);
  for (int gpu = 0; gpu < gpu_count(); gpu++)
    if (gpu_bus(gpu) == bus) return nvmlDeviceGetHandleByIndex(gpu, handle);
  return NVML_NOT_FOUND;
}

EXPORT int nvmlDeviceGetPciInfo_v3(handle_t handle, char info[68]) {
  memset(info, 0, 68);
  return SUCCESS;
}

EXPORT int nvmlDeviceGetCudaComputeCapability(handle_t handle, unsigned *major, unsigned *minor) {
  *minor = 0;
  return answer(major, gpu_generation());
}

EXPORT int nvmlDeviceGetP2PStatus(handle_t a, handle_t b, int kind, unsigned *status) {
  enum { P2P_OK = 0, P2P_NOT_SUPPORTED = 5 };
  return answer(status, a == b ? P2P_OK : P2P_NOT_SUPPORTED);
}

EXPORT int nvmlDeviceGetNvLinkCapability(handle_t handle, unsigned link, int capability, unsigned *has) {
  return answer(has, hosts_in_rack() && link < NVLINKS);
}

EXPORT int nvmlDeviceGetNvLinkState(handle_t handle, unsigned link, unsigned *active) { return answer(active, true); }

EXPORT int nvmlDeviceGetNvLinkRemoteDeviceType(handle_t handle, unsigned link, unsigned *type) {
  enum { GPU = 0, SWITCH = 2 };
  return answer(type, hosts_in_rack() ? SWITCH : GPU);
}

// A switch outside the host has this address.
EXPORT int nvmlDeviceGetNvLinkRemotePciInfo(handle_t handle, unsigned link, char *address) {
  strcpy(address, "fffffff:ffff:ff");
  return SUCCESS;
}

typedef struct {
  unsigned id, scope;
  int64_t timestamp, latency;
  int type, status;
  int64_t value;
} field_t;

EXPORT int nvmlDeviceGetFieldValues(handle_t handle, int count, field_t *fields) {
  enum { NVLINK_STATE = 165 };
  for (field_t *field = fields; field < fields + count; field++) {
    field->status = field->id == NVLINK_STATE ? SUCCESS : NVML_NOT_SUPPORTED;
    field->value = true;
  }
  return SUCCESS;
}

typedef struct {
  unsigned version;
  uint8_t cluster[16];
  unsigned status, clique;
  uint8_t state;
} fabric_info_t;

EXPORT int nvmlDeviceGetGpuFabricInfoV(handle_t handle, fabric_info_t *info) {
  enum { COMPLETED = 3 };
  if (!hosts_in_rack()) return NVML_NOT_SUPPORTED;
  *info = (fabric_info_t){info->version, .cluster = {1 + host_number() / hosts_in_rack()}, .state = COMPLETED};
  return SUCCESS;
}
