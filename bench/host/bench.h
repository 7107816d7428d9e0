// The timed workloads. They are scenarios of the test host in tests/host, but wait by
// spinning, as NCCL's proxy thread does, where its helpers yield and watch the clock.
#pragma once

#include "../../tests/host/host.h"

// NCCL keeps this many messages in flight on a connection.
enum { IN_FLIGHT = 8, LINKS_MAX = 32 };

// Ranks work in pairs, where the even one leads: it sends first, and streams to the other.
#define PEER (rank ^ 1)
#define LEADS (rank % 2 == 0)

// link.c: connections, and waiting on them

// One connection each way within a pair, and a buffer registered with both.
typedef struct {
  void *send, *recv, *send_region, *recv_region;
  char *buffer;
  size_t size;
} link_t;

void start_plugin(void);
void *allocate(size_t size);  // zeroed, and resident already
link_t link_open(size_t size);
void link_close(link_t *link);
void *post_send(link_t *link, void *data, size_t size);
void *post_recv(link_t *link, void *data, size_t size);
bool finished(void *request);
void spin_on(void *request);

// figures.c: what a workload reports. Every figure is a cost: lower is better.

void report(const char *name, double value);  // rank 0's, as "figure NAME VALUE"
const char *name_of(const char *format, ...) __attribute__((format(printf, 1, 2)));  // valid until the next call
double percentile(double *samples, int count, int percent);
double resident_bytes(void);
double larger_of_both(double mine);  // both of a pair call it

// traffic.c: patterns of messages, timed in microseconds

enum { PING_PONG_BUFFER = 2 * MIB };

typedef struct {
  double median, p99;
} latency_t;

latency_t ping_pong(link_t *link, size_t size, int rounds);         // one way
latency_t uneven_ping_pong(link_t *link, size_t size, size_t wobble, int rounds);
double among_idle(link_t links[LINKS_MAX], int rounds);             // one way
double stream(link_t *links, int count, size_t size, int messages);  // for each message
