// Registered regions, and the NIC's access to the memory of other processes.
#include <limits.h>
#include <sys/uio.h>

#include "nic.h"

static struct region {
  struct client *owner;  // NULL if the slot is free
  uint32_t key, nic, pd, access;
  uint64_t address, length;
} regions[REGIONS_MAX];

// Keys count upwards, so that a stale one is refused and never finds a later region.
int add_region(struct client *owner, struct command *command) {
  static uint32_t key;
  for (int tries = 0; tries < REGIONS_MAX; tries++) {
    struct region *region = &regions[++key % REGIONS_MAX];
    if (region->owner) continue;
    *region = (struct region){owner, key, command->nic, command->pd, command->access, command->address, command->length};
    owner->region_count++;
    command->handle = key;
    return 0;
  }
  return ENOMEM;
}

void remove_region(uint32_t key) {
  struct region *region = &regions[key % REGIONS_MAX];
  region->owner->region_count--;
  region->owner = NULL;
}

void remove_regions(struct client *owner) {
  for (int i = 0; owner->region_count; i++)
    if (regions[i].owner == owner) remove_region(i);
}

bool allows(const struct qp *qp, const struct span *spans, int count, uint32_t access) {
  for (const struct span *span = spans; span < spans + count; span++) {
    const struct region *region = &regions[span->key % REGIONS_MAX];
    bool owned = region->owner == qp->owner && region->key == span->key && region->nic == qp->nic && region->pd == qp->pd;
    bool inside = span->address >= region->address && span->address + span->length <= region->address + region->length;
    if (span->length && !(owned && inside && (region->access & access) == access)) return false;
  }
  return true;
}

// A copy moves bytes between the NIC and one address of a process, and returns -1 if it fails.
typedef ssize_t copy_t(pid_t process, char *bytes, uint64_t address, size_t length);

static ssize_t copy_from(pid_t process, char *bytes, uint64_t address, size_t length) {
  return process_vm_readv(process, &(struct iovec){bytes, length}, 1, &(struct iovec){(void *)address, length}, 1, 0);
}

static ssize_t copy_to(pid_t process, char *bytes, uint64_t address, size_t length) {
  return process_vm_writev(process, &(struct iovec){bytes, length}, 1, &(struct iovec){(void *)address, length}, 1, 0);
}

// The kernel's copy keeps no order within a vector, but finishes each before the next. So the last
// word of every 128 bytes, on which NCCL's LL128 polls, gets a vector of its own.
static ssize_t copy_to_in_order(pid_t process, char *bytes, uint64_t address, size_t length) {
  enum { LINE = 128, BODY = LINE - 8 };
  size_t done = 0;
  while (done < length) {
    struct iovec parts[IOV_MAX];
    size_t count = 0, batch = 0;
    for (; count < IOV_MAX && done + batch < length; count++) {
      uint64_t at = address + done + batch;
      size_t part = (at % LINE < BODY ? BODY : LINE) - at % LINE, left = length - done - batch;
      parts[count] = (struct iovec){(void *)at, part < left ? part : left};
      batch += parts[count].iov_len;
    }
    ssize_t copied = process_vm_writev(process, &(struct iovec){bytes + done, batch}, 1, parts, count, 0);
    if (copied != (ssize_t)batch) return copied < 0 ? copied : (ssize_t)done + copied;
    done += batch;
  }
  return done;
}

// Hardware would have pinned the pages. Here an access to memory that was unmapped while it was
// still registered and in use fails, and is counted as a fault.
static bool move(copy_t *copy, pid_t process, const struct span *spans, int count, uint32_t offset, char *bytes,
                 uint32_t length) {
  for (const struct span *span = spans; span < spans + count && length; span++) {
    if (offset >= span->length) {
      offset -= span->length;
      continue;
    }
    uint32_t part = span->length - offset < length ? span->length - offset : length;
    ssize_t copied = copy(process, bytes, span->address + offset, part);
    if (copied < 0 && errno == ESRCH) return false;
    if (copied < 0 && errno != EFAULT) die("reach the memory of process %d: %m", process);
    if (copied != part) registers->counts.faults++;
    bytes += part;
    length -= part;
    offset = 0;
  }
  return true;
}

bool fetch(const struct qp *qp, const struct span *spans, int count, uint32_t offset, char *bytes, uint32_t length) {
  return move(copy_from, qp->owner->process, spans, count, offset, bytes, length);
}

bool store(const struct qp *qp, const struct span *spans, int count, uint32_t offset, char *bytes, uint32_t length) {
  return move(conduct.orders_128 ? copy_to_in_order : copy_to, qp->owner->process, spans, count, offset, bytes, length);
}
