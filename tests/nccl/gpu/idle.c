// NCCL spins on its own sockets while it waits for other ranks, which here need the same few cores.
// So when it finds one empty, it naps. The sockets of weft and libfabric are left alone.
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gpu.h"

EXPORT ssize_t recv(int socket, void *data, size_t size, int flags) {
  ssize_t received = recvfrom(socket, data, size, flags, NULL, NULL);
  const char *caller = __builtin_return_address(0);
  if (received < 0 && errno == EAGAIN && caller >= libnccl.start && caller < libnccl.end) {
    usleep(100);
    errno = EAGAIN;
  }
  return received;
}
