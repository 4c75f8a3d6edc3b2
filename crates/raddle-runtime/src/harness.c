/* Runs the calls that standard input describes, and writes the outputs to standard output. It
   follows abi.h and pool.h; standalone.rs has the other end of both streams. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TIME_LIMIT_SECONDS 120

extern void (*const raddle_kernels[])(const raddle_call *);

static void receive(void *destination, size_t bytes) {
  if (fread(destination, 1, bytes, stdin) != bytes) abort();
}

static raddle_int number(void) {
  raddle_int value;
  receive(&value, sizeof value);
  return value;
}

/* Exactly sized for the sanitizers, and full of NaN to expose reads of what nothing wrote. */
static void *allocate(size_t bytes) {
  void *memory;
  if (posix_memalign(&memory, 64, bytes)) abort();
  return memset(memory, 0xff, bytes);
}

int main(void) {
  alarm(TIME_LIMIT_SECONDS);
  raddle_int threads = number(), scratch_bytes = number(), buffer_count = number();
  char **scratch = allocate(threads * sizeof *scratch);
  for (raddle_int n = 0; n < threads; n++) scratch[n] = allocate(scratch_bytes);
  void **buffers = allocate(buffer_count * sizeof *buffers);
  for (raddle_int n = 0; n < buffer_count; n++) {
    buffers[n] = allocate(number());
    receive(buffers[n], number());
  }

  raddle_pool *pool = raddle_pool_start((int)threads, scratch);
  if (!pool) abort();
  raddle_fault fault = {0, 0};
  raddle_int calls = number(), made = 0;
  for (raddle_int each = 0; each < calls; each++) {
    raddle_int kernel = number(), count = number();
    void **arguments = allocate(count * sizeof *arguments);
    for (raddle_int n = 0; n < count; n++) arguments[n] = buffers[number()];
    raddle_call call = {arguments, scratch[0], &fault, raddle_parallel, pool};
    if (!fault.check) raddle_kernels[kernel](&call), made++;
    free(arguments);
  }
  raddle_pool_stop(pool);

  fwrite(&made, sizeof made, 1, stdout);
  fwrite(&fault, sizeof fault, 1, stdout);
  for (raddle_int outputs = number(); outputs; outputs--) {
    void *output = buffers[number()];
    fwrite(output, 1, number(), stdout);
  }
  return 0;
}
