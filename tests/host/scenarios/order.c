// NCCL's LL128 waits for no completion. It polls on the last word of each 128 bytes, and trusts the rest.
#include <stdatomic.h>

#include "../host.h"

// The size ends within a line, so that whatever cuts the message from its end cuts lines in two.
enum { WORDS = 16, LINE = 8 * WORDS, WATCHED = 24, STRIDE = 4 * KIB, SIZE = WATCHED * STRIDE + LINE / 2 };

// Checks the watched lines whose last word has come, and tells whether all have.
static bool lines_have_landed(const char *bytes, uint64_t stamp) {
  int landed = 0;
  for (int n = 0; n < WATCHED; n++) {
    const _Atomic uint64_t *line = (const _Atomic uint64_t *)(bytes + n * STRIDE);
    if (line[WORDS - 1] != stamp) continue;
    for (int word = 0; word < WORDS - 1; word++)
      CHECK(line[word] == stamp, "the last word of the line at byte %d landed before word %d", n * STRIDE, word);
    landed++;
  }
  return landed == WATCHED;
}

static bool watch_briefly(const char *bytes, uint64_t stamp) {
  for (int sweep = 0; sweep < 2000; sweep++)
    if (lines_have_landed(bytes, stamp)) return true;
  return false;
}

SCENARIO(lines_land_whole, 2) {
  plugin_open();
  channel_t channel = channel_between(MIB);
  for (uint64_t stamp = 1; stamp <= 100; stamp++) {
    for (int word = 0; channel.sends && word < SIZE / 8; word++) ((uint64_t *)channel.buffer.bytes)[word] = stamp;
    void *request = post(&channel, 0, SIZE);
    if (!channel.sends) UNTIL(watch_briefly(channel.buffer.bytes, stamp)) continue;
    EXPECT(await(request), SIZE);
  }
  channel_close(&channel);
  plugin_close();
}

// LL polls host memory too, so not even a small message may be copied. The strict fabric
// lands no write on a frozen rank, whereas a copied send is done once it has left.
SCENARIO(small_messages_are_written, 2) {
  enum { SMALL = 64 };
  plugin_open();
  channel_t channel = channel_between(SMALL), other = channel_between(MIB);
  void *request = channel.sends ? NULL : post(&channel, 0, SMALL);
  pass(&other, MIB);  // its offer comes behind that one
  barrier();
  bool copied = channel.sends && option("copied", 0);
  if (channel.sends) {
    freeze(1);
    request = post(&channel, 0, SMALL);
    if (copied) await(request);
    for (double end = now() + 0.2; !copied && now() < end;) CHECK(!is_done(request, NULL), "the message was copied");
    thaw(1);
  }
  if (!copied) EXPECT(await(request), SMALL);
  barrier();
  channel_close(&channel);
  channel_close(&other);
  plugin_close();
}

// NCCL has chosen its protocols by the time that a data endpoint opens.
SCENARIO(order_lost_after_start, 1) {
  plugin_open();
  setenv("STRICT_LACKS", "order-128", true);
  allow_warnings();
  handle_t handle;
  void *listener;
  EXPECT(net_listen(&handle, &listener), NCCL_SYSTEM_ERROR);
  CHECK(was_logged("no longer promises the order"), "nothing names the cause");
  plugin_close();
}
