// All-reduces, sends and receives, and the data by which they are checked.
#include "job.h"

enum { WORD = sizeof(uint32_t), GUARD = 64 };  // so many bytes past each result must stay untouched

cuda_stream_t stream;
char *input, *output;
static uint32_t on_host[(BUFFER_SIZE + GUARD) / WORD];

void allocate_buffers(void) {
  OK(cudaStreamCreateWithFlags(&stream, 0));
  OK(cudaMalloc((void **)&input, BUFFER_SIZE));
  OK(cudaMalloc((void **)&output, BUFFER_SIZE + GUARD));
}

static int size_of(communicator_t comm) {
  int size;
  CALL(ncclCommCount(comm, &size));
  return size;
}

static int rank_in(communicator_t comm) {
  int number;
  CALL(ncclCommUserRank(comm, &number));
  return number;
}

static size_t words_for(size_t bytes) { return (bytes + WORD - 1) / WORD; }

static uint32_t input_word(uint32_t salt, uint32_t owner, size_t index) {
  return (index + salt) * 2654435761u * (2 * owner + 1) + owner;
}

static void prepare(communicator_t comm, size_t words, uint32_t salt) {
  int owner = rank_in(comm);
  for (size_t i = 0; i < words; i++) on_host[i] = input_word(salt, owner, i);
  OK(cudaMemcpy(input, on_host, words * WORD, CUDA_TO_DEVICE));
  OK(cudaMemset(output, POISON, words * WORD + GUARD));
}

static void fetch_result(communicator_t comm, size_t words) {
  finish(comm);
  OK(cudaMemcpy(on_host, output, words * WORD + GUARD, CUDA_TO_HOST));
  const unsigned char *guard = (const void *)(on_host + words);
  for (int i = 0; i < GUARD; i++) CHECK(guard[i] == POISON, "byte %d past a result of %zu words was written", i, words);
}

int post_all_reduce(communicator_t comm, size_t words) {
  return ncclAllReduce(input, output, words, NCCL_UINT32, NCCL_SUM, comm, stream);
}

void begin_all_reduce(communicator_t comm, size_t words, uint32_t salt) {
  prepare(comm, words, salt);
  CALL(post_all_reduce(comm, words));
}

void check_all_reduce(communicator_t comm, size_t words, uint32_t salt) {
  fetch_result(comm, words);
  int members = size_of(comm);
  for (size_t i = 0; i < words; i++) {
    uint32_t sum = 0;
    for (int member = 0; member < members; member++) sum += input_word(salt, member, i);
    CHECK(on_host[i] == sum, "word %zu of a sum of %zu is %#x, not %#x", i, words, on_host[i], sum);
  }
}

void all_reduce(communicator_t comm, size_t words, uint32_t salt) {
  begin_all_reduce(comm, words, salt);
  check_all_reduce(comm, words, salt);
}

// A call that fails inside a group fails the group's end too.
static int post_exchange(communicator_t comm, size_t size, int first_peer) {
  int members = size_of(comm);
  size_t stride = words_for(size) * WORD;
  ncclGroupStart();
  for (int peer = first_peer; peer < members; peer++) {
    ncclSend(input + peer * stride, size, NCCL_UINT8, peer, comm, stream);
    ncclRecv(output + peer * stride, size, NCCL_UINT8, peer, comm, stream);
  }
  return ncclGroupEnd();
}

int post_all_to_all(communicator_t comm, size_t size) { return post_exchange(comm, size, 0); }

void all_to_all(communicator_t comm, size_t size, uint32_t salt) {
  int members = size_of(comm), me = rank_in(comm);
  size_t words = words_for(size);
  prepare(comm, members * words, salt);
  CALL(post_all_to_all(comm, size));
  fetch_result(comm, members * words);
  for (int peer = 0; peer < members; peer++)
    for (size_t i = 0; i < words; i++) {
      uint32_t wanted = input_word(salt, peer, me * words + i);
      if (i == size / WORD) memset((char *)&wanted + size % WORD, POISON, WORD - size % WORD);
      CHECK(on_host[peer * words + i] == wanted, "word %zu of %zu bytes from rank %d is wrong", i, size, peer);
    }
}

void brief_traffic(communicator_t comm, uint32_t salt) {
  all_reduce(comm, 100, salt);
  all_reduce(comm, 100000, salt);
  all_to_all(comm, 200001, salt);
}

int keep_busy(communicator_t comm, load_t load, double deadline) {
  enum { SIZE = BUFFER_SIZE / 2 };
  int members = size_of(comm), last = members - 1;
  int first_peer = load == WITH_LAST_RANK && rank_in(comm) != last ? last : 0;
  for (;;) {
    int result = load == ALL_REDUCES ? post_all_reduce(comm, SIZE / WORD) : post_exchange(comm, SIZE / members, first_peer);
    if (!result || result == NCCL_IN_PROGRESS) result = await_gpu(comm, deadline);
    if (result) return result;
  }
}
