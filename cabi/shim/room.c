// Checking that the process has room for the Go runtime, which aborts it on finding otherwise.
#include <errno.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "../room.h"
#include "shim.h"

enum {
  THREADS = 15,      // what makeRoom in threads.go asks for with one domain
  DESCRIPTORS = 16,  // Go's poller, and the files that the loader and libfabric read as they start
  // Go reserves about 1.2 GiB, and malloc 64 MiB for each thread. Little of either is ever used.
  RESERVED_MIB = 2560,
  WRITABLE_MIB = 256,  // Go's first heap, and its threads' stacks
};

#define SAY(lack, ...) (snprintf((lack)->text, sizeof(lack)->text, __VA_ARGS__), false)

static bool has_descriptors(weft_cause *lack) {
  int fds[DESCRIPTORS], opened = 0;
  while (opened < DESCRIPTORS && (fds[opened] = eventfd(0, EFD_CLOEXEC)) >= 0) opened++;
  int error = opened < DESCRIPTORS ? errno : 0;
  for (int i = 0; i < opened; i++) close(fds[i]);
  if (error == ENFILE) return SAY(lack, "this host is out of descriptors; raise the sysctl fs.file-max");
  if (error != EMFILE) return true;
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  return SAY(lack, "this process is out of descriptors: its limit on open files is %llu; raise it with ulimit -n",
             (unsigned long long)files.rlim_cur);
}

static bool can_map(size_t mebibytes, int access) {
  void *memory = mmap(NULL, mebibytes << 20, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return memory != MAP_FAILED && !munmap(memory, mebibytes << 20);
}

bool has_room_for_go(weft_cause *lack) {
  if (!has_descriptors(lack)) return false;
  if (!can_map(RESERVED_MIB, PROT_NONE))
    return SAY(lack, "this process is out of address space: weft reserves %d MiB; raise ulimit -v", RESERVED_MIB);
  if (!can_map(WRITABLE_MIB, PROT_READ | PROT_WRITE))
    return SAY(lack, "this process is out of memory: weft maps %d MiB; raise ulimit -d, or look at the sysctl %s",
               WRITABLE_MIB, "vm.overcommit_memory");
  int threads = weft_try_threads(THREADS, pthread_create);
  if (threads < THREADS)
    return SAY(lack, "this process is out of threads: weft needs %d more, and can start %d; " WEFT_THREADS_CURE, THREADS,
               threads);
  return true;
}
