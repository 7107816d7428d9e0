// What lies between a program and the NIC: rings of work and of completions in shared memory,
// a socket for administration, and the registers that all of them map.
#pragma once

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { HOSTS_MAX = 64, NICS_MAX = 8, QPS_MAX = 256, CQS_MAX = 512, REGIONS_MAX = 1 << 18 };
enum { MTU = 8928, INLINE_MAX = 32, SPANS_MAX = 3, NO_AH = 0xffff, RETRY_FOREVER = 7 };

// A program posts the first three. The others are what the far end sees of a send and of a write.
enum operation { OP_SEND, OP_WRITE, OP_READ, OP_RECEIVED, OP_LANDED };

// The numbers are the hardware's, which libfabric lists in efa_errno.h.
enum status {
  STATUS_OK = 0,
  STATUS_BAD_AH = 4,
  STATUS_BAD_LOCAL_KEY = 5,
  STATUS_BAD_LENGTH = 6,
  STATUS_BAD_REMOTE_ADDRESS = 7,
  STATUS_BAD_REMOTE_QP = 9,
  STATUS_NOT_READY = 10,
  STATUS_BAD_REMOTE_LENGTH = 11,
  STATUS_BAD_REMOTE_STATUS = 12,
  STATUS_UNRESPONSIVE = 13,
  STATUS_UNKNOWN_PEER = 14,
  STATUSES,
};

// Each process has addresses of its own, so libfabric takes every peer for another machine.
struct gid {
  uint32_t process;
  uint16_t host, nic;
};

struct span {
  uint64_t address;
  uint32_t length, key;
};

struct request {
  uint64_t id;
  enum operation operation;
  struct span spans[SPANS_MAX];
  uint32_t span_count, inline_length;
  char inline_bytes[INLINE_MAX];
  uint64_t remote_address;
  uint32_t remote_key, ah, qpn, qkey, immediate;
  bool has_immediate;
};

struct completion {
  uint64_t id;
  enum operation operation;
  enum status status;
  uint32_t qpn, qp_serial, length, immediate;
  struct gid from;
  uint32_t from_qpn, from_ah;
  bool has_immediate, unsolicited;
};

// A ring has one writer, which moves its tail, and one reader. Its size is a power of two.
struct ring {
  _Atomic uint32_t head, tail;
  uint32_t size;
};

struct request_ring {
  struct ring ring;
  struct request entries[];
};

struct completion_ring {
  struct ring ring;
  _Atomic bool armed;  // the next completion raises an event
  struct completion entries[];
};

#define ENTRY(queue, position) (&(queue)->entries[(position) % (queue)->ring.size])
#define RING_BYTES(queue, size) (sizeof *(queue) + (size) * sizeof(queue)->entries[0])

// A command is answered with the same structure, in which the NIC has filled the last fields.
struct command {
  enum { HELLO, CREATE_CQ, DESTROY_CQ, CREATE_QP, START_QP, DESTROY_QP, REGISTER, DEREGISTER, CREATE_AH, DESTROY_AH } verb;
  uint32_t host, nic, pd, send_cq, receive_cq, access, qkey, rnr_retry;
  bool unsolicited_writes, low_latency;
  uint64_t address, length;
  struct gid gid;
  uint32_t handle, serial;
  int error;
};

// Up to two descriptors travel with a command; -1 stands for none, and comes last.
struct descriptors {
  int fds[2];
};
#define NO_DESCRIPTORS ((struct descriptors){{-1, -1}})

bool send_command(int socket, const struct command *command, struct descriptors passed);
bool receive_command(int socket, struct command *command, struct descriptors *passed);

// A link is the cable of one NIC of one host.
struct link {
  _Atomic bool mute, deaf;
  _Atomic uint64_t megabits;  // the most that it delivers each second; 0 is no limit
  _Atomic uint64_t bytes_sent;
  double free_at;
};

struct counts {
  _Atomic uint64_t operations[OP_READ + 1], statuses[STATUSES];
  _Atomic uint64_t refusals, overruns, faults, queue_pairs, low_latency, deepest_cq;
};

struct registers {
  _Atomic bool asleep;  // whoever posts must ring the doorbell
  _Atomic enum { RUNNING, DRAINING, HELD } pace;  // see pace.h
  _Alignas(64) struct counts counts;
  struct link links[HOSTS_MAX][NICS_MAX];
};

const char *folder(void);
struct registers *map_registers(void);
struct sockaddr_un nic_address(void);
long setting(const char *name, long fallback, long least, long most);
int nic_count(void);
int this_host(void);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
