/* @mark@. It checks a run's arguments and calls the kernels. Compile it
   without KERNEL_FLAGS, so that any processor gets as far as the check of its instructions. */

#include "@name@.h"

@abi@
extern void (*const model_kernels[])(const raddle_call *);

/* How threads.c starts every pool. Going through this, a program links it only if it has one. */
typedef struct {
  void (*parallel)(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);
  void *pool;
  int (*reserve)(model_pool *, size_t scratch_bytes);
} pool_start;

@processor@
static void alone(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                  raddle_int count) {
  if (count > 0) task(call, outer, call->scratch, 0, count);
}

static int differ(const void *a, const unsigned char *b, size_t bytes) {
  while (bytes && ((const unsigned char *)a)[bytes - 1] == b[bytes - 1]) bytes--;
  return bytes != 0;
}

__attribute__((unused)) static void copy(void *to, const void *from, size_t bytes) {
  if (to == from) return;
  for (size_t n = 0; n < bytes; n++) ((char *)to)[n] = ((const char *)from)[n];
}

static model_status refuse(model_context *context, model_status status, const char *error,
                           int64_t value) {
  context->error = error, context->error_value = value;
  return status;
}

static model_status check(model_context *context) {
  static const unsigned char header[] = {@header@};
  static int is_known_to_run;
  if (!__atomic_load_n(&is_known_to_run, __ATOMIC_RELAXED)) {
    if (!has_instructions())
      return refuse(context, MODEL_BAD_PROCESSOR,
                    "this processor cannot run code for `@target@`; build for its own target", 0);
    __atomic_store_n(&is_known_to_run, 1, __ATOMIC_RELAXED);
  }
  if (!context->weights || !context->workspace ||
      ((uintptr_t)context->weights | (uintptr_t)context->workspace) % MODEL_ALIGNMENT)
    return refuse(context, MODEL_BAD_MEMORY,
                  "the weights and the workspace must start at multiples of MODEL_ALIGNMENT", 0);
  if (differ(context->weights, header, sizeof header))
    return refuse(context, MODEL_BAD_MEMORY,
                  "these are not the weights that were written with this code", 0);
  return refuse(context, MODEL_OK, NULL, 0);
}

@floor@
#define CALL(kernel, ...) \
  do { \
    void *const buffers[] = {__VA_ARGS__}; \
    call.buffers = buffers; \
    model_kernels[kernel](&call); \
  } while (0)

enum { SLOTS = @slot_count@ };

static raddle_int most(raddle_int a, raddle_int b) { return a > b ? a : b; }

static raddle_int padded(raddle_int bytes) {
  return (bytes + MODEL_ALIGNMENT - 1) / MODEL_ALIGNMENT * MODEL_ALIGNMENT;
}

/* Where each buffer starts in a workspace, then where the scratch does, and then its end. */
static void lay_out(const raddle_int *sizes, raddle_int starts[SLOTS + 2]) {
  /* For each buffer, those that it must lie beyond, and -1. */
  static const int beyond[] = {@beyond@};
  const raddle_int bytes[] = {@slot_bytes@}, scratch[] = {@scratch@};
  const int *next = beyond;
  starts[SLOTS] = starts[SLOTS + 1] = 0;
  for (int n = 0; n < SLOTS; n++, next++) {
    for (starts[n] = 0; *next >= 0; next++) starts[n] = most(starts[n], starts[*next] + padded(bytes[*next]));
    starts[SLOTS] = most(starts[SLOTS], starts[n] + padded(bytes[n]));
  }
  for (size_t n = 0; n < sizeof scratch / sizeof *scratch; n++)
    starts[SLOTS + 1] = most(starts[SLOTS + 1], starts[SLOTS] + padded(scratch[n]));
  (void)sizes;
}

size_t model_workspace_bytes(@size_parameters@) {
  raddle_int starts[SLOTS + 2];
  lay_out((const raddle_int[]){@given_sizes@}, starts);
  return (size_t)most(starts[SLOTS + 1], MODEL_ALIGNMENT);
}

__attribute__((unused)) static raddle_int next_run(void) {
  static unsigned runs;
  return __atomic_fetch_add(&runs, 1, __ATOMIC_RELAXED);
}

@stream_source@model_status model_run(model_context *context@stream_parameter@@parameters@) {
  model_status status = check(context);
  if (status != MODEL_OK) return status;
  const raddle_int sizes[] = {@sizes@};
@checks@  char *weights = (char *)context->weights, *workspace = (char *)context->workspace;
  raddle_int starts[SLOTS + 2];
  lay_out(sizes, starts);
  raddle_fault fault = {0, 0};
  raddle_call call = {NULL, workspace + starts[SLOTS], &fault, alone, NULL, sizes};
  const pool_start *pool = (const pool_start *)context->pool;
  if (pool && !pool->reserve(context->pool, (size_t)(starts[SLOTS + 1] - starts[SLOTS])))
    return refuse(context, MODEL_BAD_MEMORY, "the threads' scratch does not fit in memory", 0);
  if (pool) call.parallel = pool->parallel, call.pool = pool->pool;
  (void)weights, (void)call;

@begin@@calls@@advance@  return MODEL_OK;
}
