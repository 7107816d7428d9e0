// A job for `weft inspect` and Prometheus to look into.
#include "../host.h"

// Leaves a receive waiting until standard input ends, and then exits without closing anything.
SCENARIO(left_waiting, 1) {
  plugin_open();
  allow_warnings();
  channel_t out, in;
  channel_to_self(&out, &in, MIB);
  pass_to_self(&out, &in, MIB);
  post(&in, 0, 4 * KIB);
  printf("waiting as %s\n", net_name());
  while (getchar() != EOF) continue;
}
