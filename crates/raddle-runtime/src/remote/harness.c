/* Obeys the requests on standard input and answers on standard output, so that it needs no file of
   the machine that started it. It follows abi.h and pool.h; process.rs has the other end. */

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ALLOCATE, RELEASE, WRITE, READ, START_THREADS, CALL, LIMIT_TIME };

extern void (*const raddle_kernels[])(const raddle_call *);

static raddle_pool *pool;
static char *own_scratch;

static void receive(void *destination, size_t bytes) {
  if (fread(destination, 1, bytes, stdin) != bytes) exit(1);
}

static raddle_int number(void) {
  raddle_int value;
  receive(&value, sizeof value);
  return value;
}

static void *address(void) { return (void *)(intptr_t)number(); }

static void answer(raddle_int value) { fwrite(&value, sizeof value, 1, stdout); }

/* Exactly sized for the sanitizers, and full of NaN to expose reads of what nothing wrote. */
static void *allocate(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, 64, bytes ? bytes : 1) ? NULL : memset(memory, 0xff, bytes);
}

/* A count, and then that many numbers or addresses. */
static void *list(raddle_int *count) {
  size_t bytes = (size_t)(*count = number()) * sizeof(raddle_int);
  void *items = allocate(bytes);
  if (!items) abort();
  receive(items, bytes);
  return items;
}

static raddle_int nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (raddle_int)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void start_threads(void) {
  raddle_int threads;
  char **scratch = list(&threads);
  own_scratch = scratch[0];
  if (pool) raddle_pool_stop(pool);
  pool = raddle_pool_start((int)threads, scratch);
  answer(pool != NULL);
  free(scratch);
}

/* Each call is a kernel's number and the place of its first buffer among those of all calls. */
static void make_calls(void) {
  raddle_int count, made = 0, *sizes = list(&count);
  void **buffers = list(&count);
  raddle_int *calls = list(&count), start = nanoseconds();
  raddle_fault fault = {0, 0};
  for (; 2 * made < count && !fault.check; made++) {
    raddle_call call = {buffers + calls[2 * made + 1], own_scratch, &fault, raddle_parallel, pool, sizes};
    raddle_kernels[calls[2 * made]](&call);
  }
  answer(nanoseconds() - start);
  answer(made), answer(fault.check), answer(fault.value);
  free(sizes), free(buffers), free(calls);
}

int main(void) {
  fputs("raddle!\n", stdout);
  for (raddle_int request; !fflush(stdout) && fread(&request, sizeof request, 1, stdin);) {
    void *place = request == RELEASE || request == WRITE || request == READ ? address() : NULL;
    switch (request) {
    case ALLOCATE: answer((intptr_t)allocate(number())); break;
    case RELEASE: free(place); break;
    case WRITE: receive(place, number()); break;
    case READ: fwrite(place, 1, number(), stdout); break;
    case START_THREADS: start_threads(); break;
    case CALL: make_calls(); break;
    case LIMIT_TIME: alarm((unsigned)number()); break;
    default: return 1;
    }
  }
  if (pool) raddle_pool_stop(pool);
  return 0;
}
