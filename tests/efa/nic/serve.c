// The NIC's loop: it works while there is work, and sleeps until a doorbell or a command wakes it.
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "nic.h"

static const double HELD_NAP = 1e-3;  // the doorbell ends it sooner

static int listener, doorbell;

static void answer(int index) {
  struct client *client = clients[index];
  struct command command;
  struct descriptors passed;
  if (!receive_command(client->socket, &command, &passed)) {
    dismiss(index);
    return;
  }
  obey(client, &command, passed);
  send_command(client->socket, &command, (struct descriptors){{command.verb == HELLO ? doorbell : -1, -1}});
}

static void attend(double seconds) {
  struct pollfd watched[2 + CLIENTS_MAX] = {{listener, POLLIN, 0}, {doorbell, POLLIN, 0}};
  int count = client_limit;
  for (int i = 0; i < count; i++) watched[2 + i] = (struct pollfd){clients[i] ? clients[i]->socket : -1, POLLIN, 0};
  struct timespec timeout = {.tv_nsec = (seconds < 0.5 ? seconds : 0.5) * 1e9};
  ppoll(watched, 2 + count, &timeout, NULL);
  registers->asleep = false;
  if (watched[1].revents) eventfd_read(doorbell, &(eventfd_t){0});
  for (int i = 0; i < count; i++)
    if (watched[2 + i].revents) answer(i);
  if (watched[0].revents) admit(accept(listener, NULL, NULL));
}

void serve(void) {
  conduct = (struct conduct){
      .needs_ah = setting("EFA_STANDIN_NEED_AH", 1, 0, 1),
      .orders_128 = setting("EFA_STANDIN_ORDER_128", 0, 0, 1),
      .verbose = setting("EFA_STANDIN_VERBOSE", 0, 0, 1),
      .cq_room = setting("EFA_STANDIN_CQ_ROOM", INT32_MAX, 1, INT32_MAX),
      .give_up_after = setting("EFA_STANDIN_GIVE_UP_MS", 5000, 0, 3600000) * 1e-3,
  };
  bool spins = setting("EFA_STANDIN_SPIN", 0, 0, 1);
  make_sysfs();

  // The NIC holds a descriptor for each CQ of every process.
  struct rlimit files;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  struct sockaddr_un address = nic_address();
  doorbell = eventfd(0, EFD_NONBLOCK);
  listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, CLIENTS_MAX))
    die("listen at %s: %m", address.sun_path);
  puts("ready");
  fclose(stdout);

  for (;;) {
    int pace = registers->pace;
    double idle = pace == HELD ? INFINITY : turn();
    if (pace != RUNNING) {
      if (pace == DRAINING && idle == INFINITY) registers->pace = HELD;
      if (idle > HELD_NAP) idle = HELD_NAP;
    } else if (spins) {
      for (int i = 0; i < 2000; i++) turn();
      idle = 0;
    } else if (idle > 0) {
      // A request that was posted just before this store rang no doorbell, so look once more.
      registers->asleep = true;
      idle = turn();
    }
    attend(idle);
  }
}
