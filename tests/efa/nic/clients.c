// The processes that use the NIC, and the queues and address handles that they have created.
#include <sys/stat.h>

#include "nic.h"

struct client *clients[CLIENTS_MAX];
int client_limit;
struct qp *qps[CLIENTS_MAX * NICS_MAX * QPS_MAX];
int qp_count;

void admit(int socket) {
  struct ucred peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) die("accept a process: %m");
  int index = 0;
  while (clients[index])
    if (++index == CLIENTS_MAX) die("more than %d processes use the NIC", CLIENTS_MAX);
  clients[index] = calloc(1, sizeof(struct client));
  clients[index]->socket = socket;
  clients[index]->process = peer.pid;
  if (index == client_limit) client_limit++;
}

struct client *client_of(pid_t process) {
  for (int i = 0; i < client_limit; i++)
    if (clients[i] && clients[i]->process == process) return clients[i];
  return NULL;
}

static void *map_ring(int fd) {
  struct stat file;
  void *ring = fstat(fd, &file) ? MAP_FAILED : mmap(NULL, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (ring == MAP_FAILED) die("map a ring: %m");
  return ring;
}

#define UNMAP_RING(queue) munmap(queue, RING_BYTES(queue, (queue)->ring.size))

static int create_cq(struct client *client, struct command *command, struct descriptors passed) {
  uint32_t first = command->nic * CQS_MAX, handle = first;
  while (client->cqs[handle])
    if (++handle == first + CQS_MAX) return ENOMEM;
  struct cq *cq = client->cqs[handle] = malloc(sizeof *cq);
  *cq = (struct cq){map_ring(passed.fds[0]), dup(passed.fds[1])};
  command->handle = handle;
  return 0;
}

static int destroy_cq(struct cq **slot) {
  struct cq *cq = *slot;
  for (int i = 0; i < qp_count; i++)
    if (qps[i]->send_cq == cq || qps[i]->receive_cq == cq) return EBUSY;
  UNMAP_RING(cq->completions);
  close(cq->event);
  free(cq);
  *slot = NULL;
  return 0;
}

// A queue pair takes the lowest free number, so that a successor has its predecessor's.
static int create_qp(struct client *client, struct command *command, struct descriptors passed) {
  uint32_t number = 0;
  while (client->qps[command->nic][number])
    if (++number == QPS_MAX) return ENOMEM;
  struct qp *qp = qps[qp_count++] = client->qps[command->nic][number] = malloc(sizeof *qp);
  *qp = (struct qp){
      .owner = client,
      .nic = command->nic,
      .pd = command->pd,
      .number = number,
      .serial = ++registers->counts.queue_pairs,
      .unsolicited_writes = command->unsolicited_writes,
      .sends = map_ring(passed.fds[0]),
      .receives = map_ring(passed.fds[1]),
      .send_cq = client->cqs[command->send_cq],
      .receive_cq = client->cqs[command->receive_cq],
  };
  registers->counts.low_latency += command->low_latency;
  qp->works = malloc(qp->sends->ring.size * sizeof *qp->works);
  command->handle = number;
  command->serial = qp->serial;
  return 0;
}

static void start_qp(struct qp *qp, const struct command *command) {
  qp->qkey = command->qkey;
  qp->rnr_retry = command->rnr_retry;
  qp->started = true;
}

static void destroy_qp(struct qp *qp) {
  int index = 0;
  while (qps[index] != qp) index++;
  qps[index] = qps[--qp_count];
  qp->owner->qps[qp->nic][qp->number] = NULL;
  UNMAP_RING(qp->sends);
  UNMAP_RING(qp->receives);
  free(qp->works);
  free(qp);
}

uint32_t find_ah(const struct client *client, uint32_t nic, uint32_t pd, struct gid gid) {
  for (uint32_t i = 0; i < client->ah_limit; i++) {
    const struct ah *ah = &client->ahs[i];
    if (ah->references && ah->nic == nic && ah->pd == pd && !memcmp(&ah->gid, &gid, sizeof gid)) return i;
  }
  return NO_AH;
}

// All handles for one address in one protection domain are the same.
static int create_ah(struct client *client, struct command *command) {
  if (command->gid.host >= HOSTS_MAX || command->gid.nic >= NICS_MAX) return EINVAL;
  uint32_t handle = find_ah(client, command->nic, command->pd, command->gid);
  if (handle == NO_AH) {
    for (handle = 0; client->ahs[handle].references;)
      if (++handle == AHS_MAX) return ENOMEM;
    client->ahs[handle] = (struct ah){0, command->nic, command->pd, command->gid};
    if (handle == client->ah_limit) client->ah_limit++;
  }
  client->ahs[handle].references++;
  command->handle = handle;
  return 0;
}

void obey(struct client *client, struct command *command, struct descriptors passed) {
  switch (command->verb) {
    case HELLO: client->host = command->host; break;
    case CREATE_CQ: command->error = create_cq(client, command, passed); break;
    case DESTROY_CQ: command->error = destroy_cq(&client->cqs[command->handle]); break;
    case CREATE_QP: command->error = create_qp(client, command, passed); break;
    case START_QP: start_qp(client->qps[command->nic][command->handle], command); break;
    case DESTROY_QP: destroy_qp(client->qps[command->nic][command->handle]); break;
    case REGISTER: command->error = add_region(client, command); break;
    case DEREGISTER: remove_region(command->handle); break;
    case CREATE_AH: command->error = create_ah(client, command); break;
    case DESTROY_AH: client->ahs[command->handle].references--; break;
  }
  close(passed.fds[0]);
  close(passed.fds[1]);
}

// dismiss frees what a process has left behind, as the kernel's driver would.
void dismiss(int index) {
  struct client *client = clients[index];
  for (int i = qp_count - 1; i >= 0; i--)
    if (qps[i]->owner == client) destroy_qp(qps[i]);
  for (int i = 0; i < NICS_MAX * CQS_MAX; i++)
    if (client->cqs[i]) destroy_cq(&client->cqs[i]);
  remove_regions(client);
  close(client->socket);
  free(client);
  clients[index] = NULL;
}
