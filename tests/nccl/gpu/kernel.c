// A kernel has a lane for each channel, which goes through that channel's batches of work.
#include "kernel.h"

static const void *description_of(const kernel_t *kernel, const batch_t *batch, int piece) {
  const arguments_t *arguments = kernel->arguments;
  uint32_t offset = batch->first_offset + piece * (batch->kind == EXCHANGES ? EXCHANGE_SIZE : kernel->layout.sum_size);
  if (!arguments->storage) return (const char *)arguments + offset;
  return view(arguments->queue + (offset & arguments->queue_mask));
}

static void run_channel(work_t *work) {
  for (const batch_t *batch = work->batch;; batch += batch->next) {
    INSIST(batch->kind == EXCHANGES || batch->kind == COLLECTIVES, "work of kind %d", batch->kind);
    work->batch = batch;
    for (uint64_t pieces = batch->pieces; pieces; pieces &= pieces - 1) {
      work->description = description_of(work->kernel, batch, __builtin_ctzl(pieces));
      if (batch->kind == EXCHANGES) start_exchange(work);
      else run_sum(work);
    }
    if (!batch->next_extends) lane_await_children();
    if (!batch->next) return;
  }
}

static void run_kernel(void *copied_arguments) {
  const arguments_t *arguments = copied_arguments;
  kernel_t kernel = {layout_of(libnccl.release), arguments, view(arguments->communicator)};
  char *channels = view(FIELD(void *, kernel.communicator, kernel.layout.channels));
  const batch_t *batch = arguments->batches;
  for (int n = 0; n < CHANNELS_MAX; n++)
    if (arguments->channels >> n & 1)
      lane_spawn(run_channel, (work_t){&kernel, n, (channel_t *)(channels + n * CHANNEL_SIZE), .batch = batch++});
  lanes_run(view(FIELD(void *, kernel.communicator, kernel.layout.abort_flag)));
  free(copied_arguments);
}

void kernel_launch(stream_t *stream, const void *arguments, size_t size) {
  stream_enqueue(stream, run_kernel, memcpy(malloc(size), arguments, size));
}
