#include "bus.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("EFA stand-in: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  _exit(2);
}

long setting(const char *name, long fallback, long least, long most) {
  const char *text = getenv(name);
  if (!text || !*text) return fallback;
  char *end;
  long value = strtol(text, &end, 10);
  if (*end || value < least || value > most) die("%s is \"%s\", not a number from %ld to %ld", name, text, least, most);
  return value;
}

int nic_count(void) { return setting("EFA_STANDIN_NICS", 1, 1, NICS_MAX); }

int this_host(void) { return setting("EFA_STANDIN_HOST", 0, 0, HOSTS_MAX - 1); }

const char *folder(void) {
  const char *path = getenv("EFA_STANDIN");
  if (!path) die("EFA_STANDIN is not set; run this under scripts/with-efa");
  return path;
}

struct registers *map_registers(void) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/registers", folder());
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (fd < 0 || ftruncate(fd, sizeof(struct registers))) die("open %s: %m", path);
  struct registers *registers = mmap(NULL, sizeof *registers, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (registers == MAP_FAILED) die("map %s: %m", path);
  close(fd);
  return registers;
}

struct sockaddr_un nic_address(void) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", folder()) >= (int)sizeof address.sun_path)
    die("%s is too long a path for a socket", folder());
  return address;
}

union control {
  struct cmsghdr header;
  char bytes[CMSG_SPACE(sizeof(struct descriptors))];
};

bool send_command(int socket, const struct command *command, struct descriptors passed) {
  struct iovec body = {(void *)command, sizeof *command};
  struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
  union control control = {0};
  size_t bytes = ((passed.fds[0] >= 0) + (passed.fds[1] >= 0)) * sizeof(int);
  if (bytes) {
    control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), passed.fds, bytes);
    message.msg_control = &control;
    message.msg_controllen = CMSG_SPACE(bytes);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) > 0;
}

bool receive_command(int socket, struct command *command, struct descriptors *passed) {
  struct iovec body = {command, sizeof *command};
  union control control;
  struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  *passed = NO_DESCRIPTORS;
  if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) <= 0) return false;
  if (CMSG_FIRSTHDR(&message)) memcpy(passed->fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
  return true;
}
