// Buffers, and the patterns that show whether the right bytes reached the right place.
#include <sys/mman.h>

#include "host.h"

static char *map(char *where, size_t size) {
  char *pages = mmap(where, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (where ? MAP_FIXED : 0), -1, 0);
  CHECK(pages != MAP_FAILED, "mmap of %zu bytes: %m", size);
  return pages;
}

static bool on_gpu(const buffer_t *buffer) { return buffer->address != buffer->bytes; }

buffer_t buffer_new(size_t size) {
  buffer_t buffer = {.size = size};
  if (option("gpu", 0)) {
    CHECK((buffer.address = STRICT(strict_device_alloc)(size)), "no GPU memory for %zu bytes", size);
    buffer.bytes = STRICT(strict_device_view)(buffer.address);
  } else {
    buffer.address = buffer.bytes = map(NULL, size);
  }
  memset(buffer.bytes, POISON, size);
  return buffer;
}

void buffer_free(buffer_t *buffer) {
  if (on_gpu(buffer)) STRICT(strict_device_free)(buffer->address);
  else EXPECT(munmap(buffer->bytes, buffer->size), 0);
  *buffer = (buffer_t){0};
}

void buffer_map_anew(buffer_t *buffer) { map(buffer->bytes, buffer->size); }

int buffer_register(void *comm, const buffer_t *buffer, void **region) {
  if (!on_gpu(buffer) || !option("dmabuf", 0))
    return net_register(comm, buffer->address, buffer->size, on_gpu(buffer) ? NCCL_PTR_CUDA : NCCL_PTR_HOST, region);
  uint64_t offset;
  int fd = STRICT(strict_device_dmabuf)(buffer->address, &offset);
  int result = net_register_dma_buf(comm, buffer->address, buffer->size, offset, fd, region);
  close(fd);  // as NCCL does
  return result;
}

// Every byte has its top bit clear, so a pattern never holds POISON.
static inline uint64_t pattern(uint64_t seed, size_t offset) {
  uint64_t word = (seed * 0xD1342543DE82EF95u + offset + 1) * 0x9E3779B97F4A7C15u;
  return (word ^ word >> 29) & 0x7F7F7F7F7F7F7F7Fu;
}

void fill(char *bytes, size_t size, uint64_t seed) {
  size_t at = 0;
  for (; at + 8 <= size; at += 8) memcpy(bytes + at, &(uint64_t){pattern(seed, at)}, 8);
  memcpy(bytes + at, &(uint64_t){pattern(seed, at)}, size - at);
}

void expect_filled(const char *bytes, size_t size, uint64_t seed) {
  size_t at = 0;
  while (at + 8 <= size && !memcmp(bytes + at, &(uint64_t){pattern(seed, at)}, 8)) at += 8;
  CHECK(size - at < 8 && !memcmp(bytes + at, &(uint64_t){pattern(seed, at)}, size - at),
        "message %lu of %zu bytes is wrong near byte %zu", seed, size, at);
}

void expect_poison(const char *bytes, size_t size) {
  if (!size || (bytes[0] == (char)POISON && !memcmp(bytes, bytes + 1, size - 1))) return;
  size_t at = 0;
  while (at < size && bytes[at] == (char)POISON) at++;
  FAIL("byte %zu of %zu was written, though it is not the plugin's", at, size);
}
