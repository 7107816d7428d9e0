// NCCL's kernel, played on a CPU thread: sends, receives, and sums of 32-bit integers over a ring
// or a tree, under each of the three protocols.
#pragma once

#include <sys/param.h>

#include "layout.h"

// For what the proxy thread and the network read or write meanwhile.
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)

typedef struct {
  layout_t layout;
  const arguments_t *arguments;
  const communicator_t *communicator;
} kernel_t;

// What a group of a GPU's threads is working on.
typedef struct {
  const kernel_t *kernel;
  int channel_number;
  const channel_t *channel;
  const batch_t *batch;
  const void *description;
  protocol_t protocol;
} work_t;

// lane.c: a lane is a coroutine, which plays a group of threads

void lane_spawn(void (*body)(work_t *), work_t work);  // a child of the calling lane, if there is one
void lane_await_children(void);
void lane_yield(void);
void lane_note_progress(void);
void lanes_run(const uint32_t *aborted);  // until this thread's lanes have all ended, or the flag is set

#define AWAIT(condition)                \
  do {                                  \
    while (!(condition)) lane_yield();  \
    lane_note_progress();               \
  } while (0)

// connection.c: one step of a connection

typedef enum { FOR_COLLECTIVES, FOR_EXCHANGES } purpose_t;
typedef enum { COPY, ADD } arrival_t;

connection_t *connection_with(const work_t *work, int peer, side_t side, purpose_t purpose);
long *bytes_of_step(const work_t *work, connection_t *connection, uint64_t step);

// Each moves one message, which takes so many steps. data is NULL if the network moves it in place.
void put(const work_t *work, connection_t *to, const char *data, long size, int steps);
void get(const work_t *work, connection_t *from, char *data, long size, int steps, arrival_t arrival);

// exchange.c and sum.c

void start_exchange(const work_t *work);
void run_sum(work_t *work);
