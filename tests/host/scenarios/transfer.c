// Moving data: sizes, groups, depth and order.
#include "../host.h"

// Around every likely threshold, at odd addresses, into larger receives, with either end first.
SCENARIO(sizes, 2) {
  static const size_t sizes[] = {0,    1,    7,     64,    127,   128,       129,        4096,    8191,
                                 8192, 8193, 16384, 65535, 65537, 512 * KIB, MIB + 4099, 9 * MIB + 3};
  enum { SPARE = 300 };
  plugin_open();
  channel_t channel = channel_between(10 * MIB);
  checkpoint("connected");
  char *bytes = channel.buffer.bytes;
  for (int i = 0; i < 2 * COUNT(sizes); i++) {
    size_t size = sizes[i / 2], offset = 1 + (i + rank * 5) % 61, room = size + i % 3 * 100;
    bool first = i % 2 == rank;
    memset(bytes, POISON, offset + size + SPARE);
    if (channel.sends) fill(bytes + offset, size, i);
    if (!first) barrier();
    void *request = post(&channel, offset, channel.sends ? size : room);
    if (first) pause_for(0.002), barrier();
    EXPECT(await(request), size);
    expect_poison(bytes, offset);
    expect_filled(bytes + offset, size, i);
    expect_poison(bytes + offset + size, SPARE);
  }
  channel_close(&channel);
  plugin_close();
}

SCENARIO(gibibyte, 2) {
  plugin_open();
  channel_t channel = channel_between(1024 * MIB);
  pass(&channel, 1024 * MIB);
  channel_close(&channel);
  plugin_close();
}

// All that NCCL may have in flight: 32 groups of up to 8, whose tags interleave on the way.
SCENARIO(groups, 2) {
  size_t slot = option("slot", 48 * KIB);
  int depth = option("depth", DEPTH);
  plugin_open();
  channel_t channel = channel_between(depth * GROUP * slot);
  checkpoint("connected");
  for (int round = 0; round < amount(4); round++) {
    int counts[DEPTH], tags[DEPTH][GROUP], sizes[DEPTH][GROUP], posted = 0;
    void *requests[DEPTH * GROUP];
    for (int g = 0; g < depth; g++) {
      int count = counts[g] = round == 0 ? GROUP : 1 + random_below(GROUP), order[GROUP];
      void *data[GROUP], *regions[GROUP];
      size_t rooms[GROUP];
      shuffle(tags[g], count);
      shuffle(order, count);
      for (int i = 0; i < count; i++) {
        tags[g][i] *= 100003;  // beyond 16 bits, as the ranks of a large job are
        sizes[g][i] = random_below(random_below(2) ? slot + 1 : 100);
        data[i] = channel.buffer.address + (g * GROUP + i) * slot, rooms[i] = slot, regions[i] = channel.region;
      }
      if (!channel.sends) OK(net_irecv(channel.comm, count, data, rooms, tags[g], regions, &requests[posted++]));
      for (int n = 0; channel.sends && n < count; n++) {
        int i = order[n], index = g * GROUP + i;
        fill(channel.buffer.bytes + index * slot, sizes[g][i], round * 1000 + index);
        OK(try_post(&channel, index * slot, sizes[g][i], tags[g][i], &requests[posted++]));
      }
    }
    for (int r = 0; r < posted; r++) {
      int got[GROUP];
      CHECK(requests[r], "request %d was pushed back, though NCCL may post it", r);
      await_group(requests[r], got);
      for (int i = 0; !channel.sends && i < counts[r]; i++) {
        EXPECT(got[i], sizes[r][i]);
        expect_filled(channel.buffer.bytes + (r * GROUP + i) * slot, got[i], round * 1000 + r * GROUP + i);
      }
    }
  }
  checkpoint("moved");
  channel_close(&channel);
  plugin_close();
}

// A sender that outruns its receiver is pushed back, and loses nothing.
SCENARIO(push_back, 2) {
  enum { LIMIT = 5000, SIZE = 1000 };
  static void *requests[LIMIT];
  plugin_open();
  channel_t channel = channel_between(LIMIT * SIZE);
  if (channel.sends) {
    int posted = 0;
    for (;; posted++) {
      CHECK(posted < LIMIT, "isend took %d requests and never pushed back", posted);
      fill(channel.buffer.bytes + posted * SIZE, SIZE, posted);
      OK(try_post(&channel, posted * SIZE, SIZE, 0, &requests[posted]));
      if (!requests[posted]) break;
    }
    tell_number(1, posted);
    for (int i = 0; i < posted; i++) EXPECT(await(requests[i]), SIZE);
  } else {
    for (long i = 0, posted = hear_number(0); i < posted; i++) {
      EXPECT(await(post(&channel, 0, SIZE)), SIZE);
      expect_filled(channel.buffer.bytes, SIZE, i);
    }
  }
  pass(&channel, SIZE);
  channel_close(&channel);
  plugin_close();
}

SCENARIO(both_ways, 2) {
  plugin_open();
  channel_t out, in;
  channel_ring(&out, &in, STREAM_DEPTH * option("slot", 256 * KIB));
  checkpoint("connected");
  stream_t streams[] = {stream_of(&out, amount(400), rank), stream_of(&in, amount(400), !rank)};
  run_streams(streams, COUNT(streams));
  checkpoint("moved");
  channel_close(&out);
  channel_close(&in);
  plugin_close();
}

// Only GPU memory needs a flush; for host memory iflush says "finished" at once.
SCENARIO(flush, 2) {
  plugin_open();
  channel_t channel = channel_between(MIB);
  for (int size = 1; size <= MIB; size *= 32) {
    pass(&channel, size);
    if (channel.sends) continue;
    bool gpu = option("gpu", 0);
    CHECK(!gpu || STRICT(strict_unflushed)() > 0, "no NIC has written to the GPU");
    void *data[] = {channel.buffer.address, channel.buffer.address}, *regions[] = {channel.region, channel.region};
    void *request;
    OK(net_iflush(channel.comm, 2, data, (int[]){0, 0}, regions, &request));
    CHECK(!request, "empty receives were flushed");
    OK(net_iflush(channel.comm, 2, data, (int[]){0, size}, regions, &request));
    EXPECT(request != NULL, gpu);
    if (request) OK(await_result(request));
    if (gpu) EXPECT(STRICT(strict_unflushed)(), 0);
    expect_filled(channel.buffer.bytes, size, size);
  }
  channel_close(&channel);
  plugin_close();
}

// A registration that was released must not serve an address that has been mapped anew.
SCENARIO(remap, 2) {
  enum { HALF = 256 * KIB };
  plugin_open();
  channel_t channel = channel_between(2 * HALF);
  void *inner;
  OK(net_register(channel.comm, channel.buffer.address, HALF, NCCL_PTR_HOST, &inner));
  pass(&channel, 2 * HALF);
  channel_release(&channel);

  channel_t rest = channel;
  rest.buffer.address = rest.buffer.bytes += HALF;
  rest.buffer.size = HALF;
  buffer_map_anew(&rest.buffer);
  int regions = census()->regions;
  OK(buffer_register(rest.comm, &rest.buffer, &rest.region));
  // Where nothing is pinned, as on TCP, the data would arrive through a stale registration too.
  CHECK(census()->regions > regions, "memory that was mapped anew got an old registration");
  pass(&rest, HALF);
  channel_release(&rest);

  channel.region = inner;
  pass(&channel, HALF - 1);
  channel_close(&channel);
  plugin_close();
}
