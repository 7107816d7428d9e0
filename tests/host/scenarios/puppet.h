// What the two halves of the puppet share. puppet.c says how a test steers it.
#pragma once

#include "../host.h"

static inline void report(const char *event, long id) { printf("%s %ld %.6f\n", event, id, now()); }

static inline void report_failure(long id, int result) { printf("failed %ld %.6f %d\n", id, now(), result); }

static inline void report_handle(long id, const handle_t *handle) {
  char hex[2 * sizeof *handle + 1];
  for (size_t i = 0; i < sizeof *handle; i++) sprintf(hex + 2 * i, "%02hhx", handle->bytes[i]);
  printf("handle %ld %.6f %s\n", id, now(), hex);
}

static inline handle_t parse_handle(const char *hex) {
  handle_t handle;
  for (size_t i = 0; i < sizeof handle; i++) EXPECT(sscanf(hex + 2 * i, "%2hhx", (unsigned char *)&handle.bytes[i]), 1);
  return handle;
}

// one_sided_puppet.c

bool obey_one_sided(const char *verb, long id, const char *argument);  // false: the command is not its own
void close_one_sided_ends(void);
