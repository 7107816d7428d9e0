// The NIC's command line. All but serve act on the registers of a NIC that is being served.
#include <inttypes.h>

#include "nic.h"

static const char usage[] =
    "usage: efa-nic serve\n"
    "       efa-nic cut HOST NIC [in|out]\n"
    "       efa-nic mend HOST NIC\n"
    "       efa-nic throttle HOST NIC MEGABITS\n"
    "       efa-nic sent HOST NIC\n"
    "       efa-nic counts\n";

struct registers *registers;

static long number(const char *text, const char *what, long limit) {
  char *end;
  long value = strtol(text, &end, 10);
  if (end == text || *end || value < 0 || value >= limit) die("%s is \"%s\", not a number below %ld", what, text, limit);
  return value;
}

static void print_counts(void) {
  static const char *const errors[STATUSES] = {
      [STATUS_BAD_AH] = "bad address handle",
      [STATUS_BAD_LOCAL_KEY] = "bad local key",
      [STATUS_BAD_LENGTH] = "bad length",
      [STATUS_BAD_REMOTE_ADDRESS] = "bad remote address",
      [STATUS_BAD_REMOTE_QP] = "bad remote queue pair",
      [STATUS_NOT_READY] = "receiver not ready",
      [STATUS_BAD_REMOTE_LENGTH] = "bad remote length",
      [STATUS_BAD_REMOTE_STATUS] = "bad remote status",
      [STATUS_UNRESPONSIVE] = "unresponsive",
      [STATUS_UNKNOWN_PEER] = "unknown peer",
  };
  const struct counts *c = &registers->counts;
  printf("{\"sends\": %" PRIu64 ", \"writes\": %" PRIu64 ", \"reads\": %" PRIu64 ", \"refusals\": %" PRIu64
         ", \"overruns\": %" PRIu64 ", \"faults\": %" PRIu64 ", \"queuePairs\": %" PRIu64 ", \"deepestCQ\": %" PRIu64
         ", \"lowLatency\": %" PRIu64 ", \"errors\": {",
         c->operations[OP_SEND], c->operations[OP_WRITE], c->operations[OP_READ], c->refusals, c->overruns, c->faults,
         c->queue_pairs, c->deepest_cq, c->low_latency);
  const char *separator = "";
  for (int status = STATUS_OK + 1; status < STATUSES; status++) {
    if (!c->statuses[status]) continue;
    printf("%s\"%s\": %" PRIu64, separator, errors[status], c->statuses[status]);
    separator = ", ";
  }
  puts("}}");
}

// The argument is empty where there is none. It returns whether it understood.
static bool act_on_link(const char *verb, struct link *link, const char *argument) {
  bool in = !strcmp(argument, "in"), out = !strcmp(argument, "out");
  if (!strcmp(verb, "cut") && (in || out || !*argument)) {
    link->mute = !in;
    link->deaf = !out;
  } else if (!strcmp(verb, "mend") && !*argument) {
    link->mute = link->deaf = false;
  } else if (!strcmp(verb, "throttle")) {
    link->megabits = number(argument, "the rate", 1000000);
  } else if (!strcmp(verb, "sent") && !*argument) {
    printf("%" PRIu64 "\n", link->bytes_sent);
  } else {
    return false;
  }
  return true;
}

static bool names(const char *text, const char *what, int index, int limit) {
  return !strcmp(text, "all") || number(text, what, limit) == index;
}

static bool act_on_links(const char *verb, const char *hosts, const char *nics, const char *argument) {
  for (int host = 0; host < HOSTS_MAX; host++)
    for (int nic = 0; nic < nic_count(); nic++)
      if (names(hosts, "the host", host, HOSTS_MAX) && names(nics, "the NIC", nic, nic_count()) &&
          !act_on_link(verb, &registers->links[host][nic], argument))
        return false;
  return true;
}

int main(int argc, char **argv) {
  if (argc > 1) registers = map_registers();
  if (argc == 2 && !strcmp(argv[1], "serve")) serve();
  if (argc == 2 && !strcmp(argv[1], "counts")) {
    print_counts();
    return 0;
  }
  if ((argc == 4 || argc == 5) && act_on_links(argv[1], argv[2], argv[3], argc == 5 ? argv[4] : "")) return 0;
  fputs(usage, stderr);
  return 2;
}
