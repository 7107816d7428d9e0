// Communicators come and go for days, and many of them end in an abort.
#include <dirent.h>
#include <malloc.h>

#include "../host.h"

typedef struct {
  long sockets, other_descriptors, threads, heap, resident;
} usage_t;

static long status_field(const char *name) {
  FILE *status = fopen("/proc/self/status", "r");
  char line[256];
  while (fgets(line, sizeof line, status) && strncmp(line, name, strlen(name))) continue;
  fclose(status);
  return atol(line + strlen(name));
}

static usage_t measure(void) {
  malloc_trim(0);  // free pages that the allocator keeps are not the plugin's
  usage_t usage = {.heap = memory_in_use(), .threads = status_field("Threads:"), .resident = status_field("VmRSS:") * KIB};
  DIR *descriptors = opendir("/proc/self/fd");
  for (struct dirent *entry; (entry = readdir(descriptors));) {
    char target[64] = "";
    if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) < 0) continue;
    ++*(strncmp(target, "socket:", 7) ? &usage.other_descriptors : &usage.sockets);
  }
  closedir(descriptors);
  printf("rank %d: %ld sockets, %ld other descriptors, %ld threads, %ld KiB of heap, %ld KiB resident\n", rank,
         usage.sockets, usage.other_descriptors, usage.threads, usage.heap / KIB, usage.resident / KIB);
  return usage;
}

// Both ranks stop at the same random step; in the transfer, each at a time of its own.
static void cycle(uint64_t seed) {
  enum { AFTER_INIT, WHILE_CONNECTING, WHILE_MOVING } stop = random_below(8);
  double lifetimes[] = {random_below(3000) * 1e-6, random_below(3000) * 1e-6};
  bool closes[] = {random_below(2), random_below(2)}, unloads = random_below(4) == 0;
  OK(net_init());
  choose_device();
  channel_t out = {0}, in = {0};

  if (stop == WHILE_CONNECTING) {
    handle_t handle;
    void *listener, *comm = NULL;
    OK(net_listen(&handle, &listener));
    tell(!rank, &handle, sizeof handle);
    hear(!rank, &handle, sizeof handle);
    for (double end = now() + lifetimes[rank] / 4; !comm && now() < end;)
      if (net_connect(&handle, &comm)) break;
  } else if (stop >= WHILE_MOVING) {
    channel_ring(&out, &in, STREAM_DEPTH * 256 * KIB);
    stream_t streams[] = {stream_of(&out, 1000, seed + rank), stream_of(&in, 1000, seed + !rank)};
    barrier();
    for (double end = now() + patience(lifetimes[rank]); now() < end;)
      if (stream_step(&streams[0]) || stream_step(&streams[1])) break;
    if (closes[rank]) channel_close(&out), channel_close(&in);
  }

  OK(net_finalize());
  if (unloads) plugin_unload(), plugin_load();
  expect_nothing_left();
  if (out.buffer.bytes) buffer_free(&out.buffer), buffer_free(&in.buffer);
}

SCENARIO(soak, 2) {
  enum { WARM_UP = 10 };
  long cycles = option("cycles", 30);
  plugin_load();
  allow_warnings();
  for (int i = 0; i < WARM_UP; i++) cycle(2 * i);
  usage_t before = measure();
  for (long i = 0; i < cycles; i++) cycle(2 * (WARM_UP + i));
  usage_t after = measure();
  plugin_unload();

  EXPECT(after.sockets, before.sockets);
  EXPECT(after.other_descriptors, before.other_descriptors);
  // Go keeps the threads that its busiest moment needed.
  CHECK(after.threads <= before.threads + 12, "threads grew from %ld to %ld", before.threads, after.threads);
  long excused = cycles * option("libfabric_leak", 0);
  CHECK(after.heap <= before.heap + 256 * KIB + excused, "the heaps grew by %ld bytes", after.heap - before.heap);
  CHECK(after.resident <= before.resident + 48 * MIB, "memory grew by %ld bytes", after.resident - before.resident);
}
