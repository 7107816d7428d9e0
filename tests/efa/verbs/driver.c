// The way to the NIC, which the kernel's driver would be.
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "../pace.h"
#include "verbs.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t attached;  // a forked child needs a socket of its own
static int nic_socket, doorbell;
static struct registers *registers;

static struct descriptors exchange(struct command *command, struct descriptors passed) {
  if (!send_command(nic_socket, command, passed) || !receive_command(nic_socket, command, &passed)) die("the NIC has gone");
  return passed;
}

static void attach(void) {
  struct sockaddr_un address = nic_address();
  nic_socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (TEMP_FAILURE_RETRY(connect(nic_socket, (struct sockaddr *)&address, sizeof address)))
    die("connect to %s: %m", address.sun_path);
  // Under Yama, only a process that is named here may reach this one's memory.
  struct ucred nic;
  getsockopt(nic_socket, SOL_SOCKET, SO_PEERCRED, &nic, &(socklen_t){sizeof nic});
  prctl(PR_SET_PTRACER, nic.pid);
  doorbell = exchange(&(struct command){.verb = HELLO, .host = this_host()}, NO_DESCRIPTORS).fds[0];
  registers = map_registers();
  attached = getpid();
}

int ask(struct command *command, struct descriptors passed) {
  pthread_mutex_lock(&lock);
  if (attached != getpid()) attach();
  exchange(command, passed);
  pthread_mutex_unlock(&lock);
  return command->error;
}

void ring_doorbell(void) {
  if (registers->asleep && atomic_exchange(&registers->asleep, false)) eventfd_write(doorbell, 1);
}

uint64_t efa_nic_operations(void) {
  _Atomic uint64_t *ended = registers->counts.operations;
  return ended[OP_SEND] + ended[OP_WRITE] + ended[OP_READ];
}

void efa_nic_drain_and_hold(void) {
  registers->pace = DRAINING;
  eventfd_write(doorbell, 1);
  while (registers->pace != HELD) usleep(20);
}

void efa_nic_release(void) { registers->pace = RUNNING; }

uint32_t ring_size(uint32_t entries) {
  uint32_t size = 1;
  while (size < entries) size *= 2;
  return size;
}

void *new_ring(uint32_t size, size_t bytes, int *fd) {
  *fd = memfd_create("efa", MFD_CLOEXEC);
  struct ring *ring = ftruncate(*fd, bytes) ? MAP_FAILED : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
  if (ring == MAP_FAILED) die("make a ring: %m");
  ring->size = size;
  return ring;
}
