// The NICs of every host, in one process. Like hardware, it goes on working for a program that is
// frozen, and reaches into that program's memory from outside. Read work.c first.
#pragma once

#include <math.h>

#include "../bus.h"

enum { CLIENTS_MAX = 256, AHS_MAX = 4096 };

struct cq {
  struct completion_ring *completions;
  int event;  // -1 without a completion channel
};

// A work is a request that the NIC has taken from a send queue.
struct work {
  struct request request;
  uint32_t moved, refusals;
  bool ended;  // at the far end, whose answer may still have to cross a cut link
  enum status status;
  double due, blocked_since;
};

struct qp {
  struct client *owner;
  uint32_t nic, pd, number, serial, qkey, rnr_retry;
  bool started, unsolicited_writes;
  struct request_ring *sends, *receives;
  struct cq *send_cq, *receive_cq;
  struct work *works;
  uint32_t work_count;
};

struct ah {
  uint32_t references, nic, pd;
  struct gid gid;
};

// A client is a process that has opened a NIC.
struct client {
  int socket;
  pid_t process;
  uint32_t host, region_count, ah_limit;
  struct qp *qps[NICS_MAX][QPS_MAX];
  struct cq *cqs[NICS_MAX * CQS_MAX];
  struct ah ahs[AHS_MAX];
};

extern struct registers *registers;

// serve.c: the loop

_Noreturn void serve(void);

// sysfs.c: what libfabric reads about a NIC

void make_sysfs(void);

// clients.c: what processes have created

extern struct client *clients[CLIENTS_MAX];
extern int client_limit;
extern struct qp *qps[];
extern int qp_count;
void admit(int socket);
void obey(struct client *client, struct command *command, struct descriptors passed);
void dismiss(int index);
struct client *client_of(pid_t process);
uint32_t find_ah(const struct client *client, uint32_t nic, uint32_t pd, struct gid gid);

// memory.c: registered regions, and access to them

int add_region(struct client *owner, struct command *command);
void remove_region(uint32_t key);
void remove_regions(struct client *owner);
bool allows(const struct qp *qp, const struct span *spans, int count, uint32_t access);
// These move a part of what the spans cover. They return false if the process has gone.
bool fetch(const struct qp *qp, const struct span *spans, int count, uint32_t offset, char *bytes, uint32_t length);
bool store(const struct qp *qp, const struct span *spans, int count, uint32_t offset, char *bytes, uint32_t length);

// work.c: sends, writes and reads

struct conduct {
  bool needs_ah, orders_128, verbose;
  double give_up_after;
  uint32_t cq_room;
};
extern struct conduct conduct;

// turn does a little for each queue pair, and returns how many seconds may pass before the next.
double turn(void);
