// A stream is a queue of tasks, with a thread for as long as it has any. An event is a place in one.
#include <pthread.h>

#include "gpu.h"

typedef struct task {
  void (*run)(void *);
  void *argument;
  struct task *next;
} task_t;

struct stream {
  task_t *first, *last;
  _Atomic uint64_t issued, done;
};

typedef struct {
  stream_t *stream;  // NULL until it is recorded
  uint64_t place;
} event_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t advanced = PTHREAD_COND_INITIALIZER;

// CUDA has three names for its default streams: 0, 1 and 2.
static stream_t *resolve(stream_t *stream) {
  static stream_t default_stream;
  return (uintptr_t)stream <= 2 ? &default_stream : stream;
}

static void *run_tasks(void *argument) {
  stream_t *stream = argument;
  pthread_mutex_lock(&lock);
  while (stream->first) {
    task_t *task = stream->first;
    pthread_mutex_unlock(&lock);
    task->run(task->argument);
    pthread_mutex_lock(&lock);
    stream->first = task->next;
    stream->done++;
    free(task);
    pthread_cond_broadcast(&advanced);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

void stream_enqueue(stream_t *stream, void (*run)(void *), void *argument) {
  stream = resolve(stream);
  task_t *task = malloc(sizeof *task);
  *task = (task_t){.run = run, .argument = argument};
  pthread_mutex_lock(&lock);
  stream->issued++;
  if (stream->first) {
    stream->last->next = task;
  } else {
    stream->first = task;
    pthread_t thread;
    INSIST(!pthread_create(&thread, NULL, run_tasks, stream), "no thread for a stream");
    pthread_detach(thread);
  }
  stream->last = task;
  pthread_mutex_unlock(&lock);
}

static event_t end_of(stream_t *stream) { return (event_t){resolve(stream), resolve(stream)->issued}; }
static bool has_happened(const event_t *event) { return !event->stream || event->stream->done >= event->place; }

EXPORT int cudaEventCreate(event_t **event) {
  *event = calloc(1, sizeof **event);
  return SUCCESS;
}

EXPORT int cudaEventCreateWithFlags(event_t **event) { return cudaEventCreate(event); }
EXPORT int cudaEventQuery(const event_t *event) { return has_happened(event) ? SUCCESS : NOT_READY; }

EXPORT int cudaEventDestroy(event_t *event) {
  free(event);
  return SUCCESS;
}

EXPORT int cudaEventRecord(event_t *event, stream_t *stream) {
  pthread_mutex_lock(&lock);
  *event = end_of(stream);
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

EXPORT int cudaEventSynchronize(const event_t *event) {
  pthread_mutex_lock(&lock);
  while (!has_happened(event)) pthread_cond_wait(&advanced, &lock);
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

static void await_and_destroy(void *event) {
  cudaEventSynchronize(event);
  cudaEventDestroy(event);
}

// The stream waits for a copy, since the event may be recorded again or destroyed meanwhile.
EXPORT int cudaStreamWaitEvent(stream_t *stream, const event_t *event) {
  if (has_happened(event) || event->stream == resolve(stream)) return SUCCESS;
  event_t *copy = malloc(sizeof *copy);
  *copy = *event;
  stream_enqueue(stream, await_and_destroy, copy);
  return SUCCESS;
}

EXPORT int cudaStreamCreateWithFlags(stream_t **stream) {
  *stream = calloc(1, sizeof **stream);
  return SUCCESS;
}

EXPORT int cudaStreamCreateWithPriority(stream_t **stream) { return cudaStreamCreateWithFlags(stream); }

// A stream is never freed, since events may still name it.
ALWAYS_RETURNS(SUCCESS, cudaStreamDestroy)

EXPORT int cudaStreamQuery(stream_t *stream) {
  event_t end = end_of(stream);
  return cudaEventQuery(&end);
}

EXPORT int cudaStreamSynchronize(stream_t *stream) {
  event_t end = end_of(stream);
  return cudaEventSynchronize(&end);
}

EXPORT int cudaStreamGetId(stream_t *stream, uint64_t *id) {
  *id = (uintptr_t)resolve(stream);
  return SUCCESS;
}

EXPORT int cudaLaunchHostFunc(stream_t *stream, void (*run)(void *), void *argument) {
  stream_enqueue(stream, run, argument);
  return SUCCESS;
}

// No graph is ever being captured.

EXPORT int cudaStreamIsCapturing(stream_t *stream, int *capturing) {
  *capturing = false;
  return SUCCESS;
}

EXPORT int cudaStreamGetCaptureInfo(stream_t *s, int *capturing) { return cudaStreamIsCapturing(s, capturing); }
EXPORT int cudaStreamGetCaptureInfo_v2(stream_t *s, int *capturing) { return cudaStreamIsCapturing(s, capturing); }
EXPORT int cudaStreamGetCaptureInfo_v3(stream_t *s, int *capturing) { return cudaStreamIsCapturing(s, capturing); }
ALWAYS_RETURNS(SUCCESS, cudaThreadExchangeStreamCaptureMode)
