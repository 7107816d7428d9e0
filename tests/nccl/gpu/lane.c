#include <ucontext.h>
#include <unistd.h>

#include "kernel.h"

typedef struct lane {
  ucontext_t context;
  void (*body)(work_t *);
  work_t work;
  struct lane *parent, *next;
  int children;
  bool ended;
  char stack[64 << 10];
} lane_t;

// A stream's thread runs one kernel at a time.
static __thread ucontext_t scheduler;
static __thread lane_t *lanes, *running;
static __thread bool progressed;

void lane_yield(void) { swapcontext(&running->context, &scheduler); }
void lane_note_progress(void) { progressed = true; }
void lane_await_children(void) { AWAIT(!running->children); }

static void run_body(void) {
  running->body(&running->work);
  lane_await_children();
  if (running->parent) running->parent->children--;
  running->ended = true;
}

void lane_spawn(void (*body)(work_t *), work_t work) {
  lane_t *lane = malloc(sizeof *lane);
  getcontext(&lane->context);
  lane->context.uc_stack = (stack_t){.ss_sp = lane->stack, .ss_size = sizeof lane->stack};
  lane->context.uc_link = &scheduler;
  makecontext(&lane->context, run_body, 0);
  lane->body = body;
  lane->work = work;
  lane->parent = running;
  lane->next = NULL;
  lane->children = 0;
  lane->ended = false;
  if (running) running->children++;

  // Two messages to one peer must start in the order in which they were posted.
  lane_t **end = &lanes;
  while (*end) end = &(*end)->next;
  *end = lane;
}

static void give_each_a_turn(bool aborted) {
  for (lane_t **link = &lanes; (running = *link);) {
    if (!aborted) swapcontext(&scheduler, &running->context);
    if (aborted || running->ended) {
      *link = running->next;
      free(running);
    } else {
      link = &running->next;
    }
  }
}

void lanes_run(const uint32_t *aborted) {
  while (lanes) {
    progressed = false;
    give_each_a_turn(LOAD(aborted));
    if (!progressed) usleep(20);  // unlike a GPU, it shares cores with what it waits for
  }
}
