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

static void set_number(const char *name, const char *prefix, int number) {
  char text[32];
  snprintf(text, sizeof text, "%s%d", prefix, number);
  set_default(name, text);
}

// This needs the privilege that tests have in their namespaces. By hand it may be left out, and
// weft's messages then name the real host.
static void isolate(bool shares_host) {
  const char *name = getenv("NCCL_HOSTID"), *sys = text_option("sys", NULL);
  if (unshare(CLONE_NEWUTS | CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) {
    CHECK(!sys, "make a mount namespace: %m");
    return;
  }
  EXPECT(sethostname(name, strlen(name)), 0);
  CHECK(!sys || !mount(sys, "/sys", NULL, MS_BIND, NULL), "mount %s on /sys: %m", sys);
  // A rank that is aborted or killed early leaves large files there.
  CHECK(shares_host || !mount("none", "/dev/shm", "tmpfs", 0, NULL), "mount /dev/shm: %m");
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
  set_number("NCCL_HOSTID", "host", rank / per_host);
  set_number("EFA_STANDIN_HOST", "", rank / per_host);
  set_number("STANDIN_GPUS", "", per_host);
  isolate(per_host > 1);

  set_default("NCCL_NET_PLUGIN", plugin_path);
  set_default("NCCL_SOCKET_IFNAME", "lo");
  set_default("NCCL_DEBUG", "WARN");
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
