#include <pthread.h>

#include "_cgo_export.h"

struct weft_core weft_core = {
    .is_build = weftIsBuild,
    .attach = weftAttach,
    .detach = weftDetach,
    .init = weftInit,
    .finalize = weftFinalize,
    .count_devices = weftCountDevices,
    .describe = weftDescribe,
    .fuse = weftFuse,
    .listen = weftListen,
    .connect = weftConnect,
    .accept = weftAccept,
    .close_listener = weftCloseListener,
    .close_comm = weftCloseComm,
    .register_memory = weftRegister,
    .deregister = weftDeregister,
    .turn = weftTurn,
    .explain = weftExplain,
    .init_one_sided = weftInitOneSided,
    .count_physical_devices = weftCountPhysicalDevices,
    .connect_mesh = weftConnectMesh,
    .close_mesh = weftCloseMesh,
    .register_window = weftRegisterWindow,
    .deregister_window = weftDeregisterWindow,
    .explain_transfer = weftExplainTransfer,
    .check_mesh = weftCheckMesh,
    .take_census = weftTakeCensus,
};

static void note_fork(void) { weft_core.forked = true; }

// The core watches for forks itself, since one can happen while no shim is loaded.
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, note_fork); }
