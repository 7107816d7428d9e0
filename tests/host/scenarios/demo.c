// What `make demo` shows.
#include <stdarg.h>

#include "../host.h"

// Rank 1, the receiver, tells the story.
__attribute__((format(printf, 1, 2))) static void say(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (rank == 1) vprintf(format, arguments);
  va_end(arguments);
}

static void exchange(channel_t *channel) {
  say("\n1. Rank 0 sends to rank 1, which checks every byte.\n");
  for (size_t size = 8; size <= 16 * MIB; size *= 8) {
    pass(channel, size);
    say("   %8zu bytes: correct\n", size);
  }
}

static void abort_a_transfer(channel_t *bystander) {
  enum { SIZE = 256 * MIB, PAGE = 4 * KIB };
  say("\n2. Rank 1 aborts a transfer of %d MiB midway, as NCCL does: it deregisters the buffer.\n", SIZE / MIB);
  channel_t doomed = channel_between(SIZE);
  if (doomed.sends) fill(doomed.buffer.bytes, SIZE, 1);
  void *request = post(&doomed, 0, SIZE);
  if (doomed.sends) {
    tell_number(1, await_result(request));
  } else {
    await_first_bytes(&doomed, &request);
    double start = now();
    channel_release(&doomed);
    double took = now() - start;
    size_t landed = 0;
    for (size_t at = 0; at < SIZE; at += PAGE) landed += doomed.buffer.bytes[at] != (char)POISON ? PAGE : 0;
    memset(doomed.buffer.bytes, POISON, SIZE);
    long result = hear_number(0);
    say("   deregMr returned after %.1f ms, with %.1f MiB landed\n", took * 1e3, (double)landed / MIB);
    say("   rank 0's send ended with result %ld%s\n", result, result == NCCL_REMOTE_ERROR ? " (ncclRemoteError)" : "");
  }
  pass(bystander, MIB);
  say("   the first connection still works\n");
  if (!doomed.sends) expect_poison(doomed.buffer.bytes, SIZE);
  say("   nothing has touched the buffer since deregMr\n");
  channel_close(&doomed);
}

static void shut_down(void) {
  say("\n3. Both finalize, with the first connection still open. Rank 1's ledger:\n   %s\n", census()->ledger);
  uint64_t before = census()->closes;
  barrier();
  plugin_close();
  const weft_census *c = census();
  say("   It closed, in this order:\n");
  for (int ago = c->closes - before - 1, same = 1; ago >= 0; ago--, same++) {
    if (ago > 0 && !strcmp(c->latest_closes[ago], c->latest_closes[ago - 1])) continue;
    say("   %3d %s\n", same, c->latest_closes[ago]);
    same = 0;
  }
  say("   Ledger: %s. Actors: %d. Goroutines: %d.\n", c->ledger, c->actors, c->goroutines);
}

SCENARIO(demo, 2) {
  plugin_open();
  allow_warnings();
  nccl_net_properties_v12_t properties;
  OK(net_properties(device, &properties));
  say("Two processes have loaded the plugin \"%s\" through NCCL's ABI v%d, on device %s.\n", net_name(), abi,
      properties.name);
  channel_t channel = channel_between(16 * MIB);
  exchange(&channel);
  abort_a_transfer(&channel);
  shut_down();
}
