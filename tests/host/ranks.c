// Ranks talk over socket pairs, which reach across network namespaces.
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host.h"

int rank, ranks;
process_t processes[RANKS_MAX];
_Atomic int spin_locks;

// A Go test passes the socket to rank r as descriptor 3 + r.
static int sockets[RANKS_MAX] = {3, 4, 5, 6, 7, 8, 9, 10};

static _Noreturn void supervise(int count, pid_t doomed) {
  int status = 0;
  for (int left = count; left && !status; left--)
    if (wait(&status) == doomed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) status = 0;
  if (WIFSIGNALED(status)) printf("a rank died: %s\n", strsignal(WTERMSIG(status)));
  exit(status != 0);  // which ends the other ranks too
}

void launch_ranks(int count) {
  int mesh[RANKS_MAX][RANKS_MAX];
  for (int a = 0; a < count; a++)
    for (int b = 0; b < a; b++) {
      int pair[2];
      EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
      mesh[a][b] = pair[0], mesh[b][a] = pair[1];
    }
  pid_t doomed = 0;
  for (rank = 0; rank < count; rank++) {
    pid_t child = fork();
    CHECK(child >= 0, "fork: %m");
    if (rank == option("doomed", -1)) doomed = child;
    if (child) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int a = 0; a < count; a++)
      for (int b = 0; b < count; b++) {
        if (a != b && a == rank) sockets[b] = mesh[a][b];
        if (a != b && a != rank) close(mesh[a][b]);
      }
    return;
  }
  supervise(count, doomed);
}

void meet_ranks(void) {
  // Lets sibling processes read this one where Yama would forbid it.
  prctl(PR_SET_PTRACER, getppid());
  processes[rank].id = getpid();
  processes[rank].spin_locks = &spin_locks;
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) tell(peer, &processes[rank], sizeof *processes);
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) hear(peer, &processes[peer], sizeof *processes);
}

void tell(int peer, const void *data, size_t size) {
  for (size_t sent = 0; sent < size;) {
    ssize_t n = send(sockets[peer], (const char *)data + sent, size - sent, MSG_NOSIGNAL);
    CHECK(n > 0 || errno == EINTR, "rank %d is gone", peer);
    if (n > 0) sent += n;
  }
}

void hear(int peer, void *data, size_t size) {
  for (size_t got = 0; got < size;) {
    ssize_t n = recv(sockets[peer], (char *)data + got, size - got, 0);
    CHECK(n > 0 || (n < 0 && errno == EINTR), "rank %d is gone", peer);
    if (n > 0) got += n;
  }
}

bool has_spoken(int peer) { return poll(&(struct pollfd){.fd = sockets[peer], .events = POLLIN}, 1, 0) > 0; }

void tell_number(int peer, long number) { tell(peer, &number, sizeof number); }

long hear_number(int peer) {
  long number;
  hear(peer, &number, sizeof number);
  return number;
}

void barrier(void) {
  const long token = -0xBA881E8;
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) tell_number(peer, token);
  for (int peer = 0; peer < ranks; peer++)
    if (peer != rank) CHECK(hear_number(peer) == token, "rank %d is not at the barrier", peer);
}

void checkpoint(const char *name) {
  if (option("rank", -1) < 0) return;
  printf("@%s\n", name);
  char go_on;
  CHECK(TEMP_FAILURE_RETRY(read(STDIN_FILENO, &go_on, 1)) == 1, "the test is gone");
}
