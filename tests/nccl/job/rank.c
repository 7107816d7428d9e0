// Each rank gets a host of its own as far as NCCL and weft can tell, so that it needs the network.
#include <dirent.h>
#include <dlfcn.h>
#include <sched.h>
#include <sys/mount.h>

#include "job.h"

// The host's main sets these. NCCL chooses the ABI version itself.
const char *plugin_path;
int abi;

static void set_default(const char *name, const char *value) { EXPECT(setenv(name, value, false), 0); }

static void become_host(int host) {
  char name[32];
  snprintf(name, sizeof name, "%d", host);
  set_default("EFA_STANDIN_HOST", name);
  snprintf(name, sizeof name, "host%d", host);
  set_default("NCCL_HOSTID", name);
  // Without the privilege, as when run by hand, weft's messages name the real host.
  if (unshare(CLONE_NEWUTS) == 0) EXPECT(sethostname(name, strlen(name)), 0);
}

static void replace_sys(const char *folder) {
  CHECK(!unshare(CLONE_NEWNS) && !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make a mount namespace: %m");
  CHECK(!mount(folder, "/sys", NULL, MS_BIND, NULL), "mount %s on /sys: %m", folder);
}

bool is_loaded(const char *library) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (handle) dlclose(handle);
  return handle;
}

// Goroutines are not counted, since NCCL's threads may still be there, and Go keeps one for each.
static void expect_clean_exit(void) {
  if (!is_loaded(WEFT_CORE_FILE)) return;
  expect_nothing_open();
  UNTIL(census()->actors == 0) pause_for(0.001);
}

void start_rank(void) {
  int per_host = option("per_host", 1);
  become_host(rank / per_host);
  if (text_option("sys", NULL)) replace_sys(text_option("sys", NULL));

  set_default("NCCL_NET_PLUGIN", plugin_path);
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_DEBUG", "WARN");
  set_default("STANDIN_GPUS", text_option("per_host", "1"));
  if (per_host > 1) set_default("NCCL_CUMEM_HOST_ENABLE", "0");  // the stand-in cannot share such memory
  // With NCCL_NET, it is an error for NCCL to pass weft over. An empty value asks for NCCL's own choice.
  set_default("NCCL_NET", "weft");
  if (!*getenv("NCCL_NET")) unsetenv("NCCL_NET");

  atexit(expect_clean_exit);  // runs after the plugin's handler, which is registered later
  OK(cudaSetDevice(rank % per_host));
  allocate_buffers();
}

int nccl_release(void) {
  int version;
  CALL(ncclGetVersion(&version));
  return version / 100 % 100;
}

int open_descriptors(void) {
  DIR *folder = opendir("/proc/self/fd");
  CHECK(folder, "list descriptors: %m");
  int count = 0;
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

// Before 2.28 an unload is the only word that a plugin gets. 2.26 and 2.27 never unload it, nor does
// 2.22 once two communicators have overlapped, and then the domain lasts until exit.
void expect_weft_gone(void) {
  if (nccl_release() >= 28 || !is_loaded(plugin_path)) expect_nothing_left();
}
