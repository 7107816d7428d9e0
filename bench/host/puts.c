// What a put costs NCCL's proxy thread when a NIC does the copying. As in proxy.c, one thread is both
// ends, waits for the EFA stand-in outside the plugin, and counts only the time of its sweeps.
#include "../../tests/host/rma.h"
#include "bench.h"

enum { BATCHES = 21 };

static mesh_t mesh;
static void *window, *requests[DEPTH];
static char *memory;  // the sources, and then as many targets
static int depth, size, posted, done;

// Each put ends in its number.
static char *number_in(int slot) { return memory + (slot + 1) * size - sizeof posted; }

static void sweep(int puts) {
  for (; posted < puts && posted - done < depth; posted++) {
    int slot = posted % depth;
    memcpy(number_in(slot), &posted, sizeof posted);
    OK(rma_iput(&mesh, 0, 0, (place_t){window, slot * size}, (place_t){window, (depth + slot) * size}, size, &requests[slot]));
  }
  for (int finished; done < posted; done++) {
    OK(rma_test(&mesh, requests[done % depth], &finished));
    if (!finished) break;
    CHECK(!memcmp(number_in(depth + done % depth), &done, sizeof done), "put %d is wrong", done);
  }
}

// Returns the seconds that the sweeps took.
static double sweep_up_to(int puts) {
  double inside = 0, nic_time = 15e-6 + depth * (6e-6 + size / 3e9);
  while (done < puts) {
    double start = now();
    sweep(puts);
    double end = now();
    inside += end - start;
    while (now() < end + nic_time) continue;
  }
  return inside;
}

// Options: depth=N bytes=N, and batch=N, the puts that are timed together.
SCENARIO(puts, 1) {
  int batch = amount(option("batch", 200));
  depth = option("depth", 1), size = option("bytes", 64);
  CHECK(depth >= 1 && depth <= DEPTH && batch >= 1 && size >= (int)sizeof(int) && size <= MIB, "an option is out of range");
  start_plugin();
  rma_load();
  OK(rma_init());
  handle_t handle;
  void *listener;
  OK(rma_listen(&handle, &listener));
  OK(rma_connect(&handle, 1, 0, listener, &mesh.comm));
  OK(rma_create_context(&mesh, 1));
  memory = allocate(2 * depth * size);
  OK(rma_register(&mesh, memory, 2 * depth * size, NCCL_PTR_HOST, 0, &window));

  double costs[BATCHES];
  for (int b = 0; b < BATCHES; b++) costs[b] = sweep_up_to((b + 1) * batch) / batch;
  report("put", percentile(costs, BATCHES, 50) * 1e9);

  OK(rma_close_coll(&mesh));
  OK(rma_finalize());
  OK(net_finalize());
}
