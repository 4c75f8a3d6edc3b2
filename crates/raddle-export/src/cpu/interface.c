/* @mark@. It checks a run's arguments and calls the kernels. Compile it
   without KERNEL_FLAGS, so that any processor gets as far as the check of its instructions. */

#include "@name@.h"

@abi@
extern void (*const model_kernels[])(const raddle_call *);

/* How threads.c starts every pool. Going through this, a program links it only if it has one. */
typedef struct {
  void (*parallel)(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);
  void *pool;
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

model_status model_run(model_context *context@parameters@) {
  model_status status = check(context);
  if (status != MODEL_OK) return status;
@checks@  char *weights = (char *)context->weights, *workspace = (char *)context->workspace;
  const raddle_int sizes[] = {@sizes@};
  raddle_fault fault = {0, 0};
  raddle_call call = {NULL, workspace + @arena_bytes@, &fault, alone, NULL, sizes};
  const pool_start *pool = (const pool_start *)context->pool;
  if (pool) call.parallel = pool->parallel, call.pool = pool->pool;
  (void)weights, (void)call;

@calls@  return MODEL_OK;
}
