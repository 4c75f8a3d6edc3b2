/* @mark@. The optional threads. */

#define _DEFAULT_SOURCE

#include "@name@.h"

@abi@
/* Declared static first, so that each program in a process has its own. */
static struct raddle_pool *raddle_pool_start(int, char *const *);
static void raddle_pool_stop(struct raddle_pool *);
static void raddle_parallel(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);

@pool@
#define MOST_THREADS 1024
#define SCRATCH_BYTES ((size_t)@scratch_bytes@)

/* interface.c reads the first two members. */
struct model_pool {
  void (*parallel)(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);
  void *pool;
  char *scratch[MOST_THREADS];
};

model_pool *model_pool_start(int threads) {
  if (threads < 1 || threads > MOST_THREADS) return NULL;
  size_t before = (sizeof(model_pool) / MODEL_ALIGNMENT + 1) * MODEL_ALIGNMENT;
  model_pool *pool = aligned_alloc(MODEL_ALIGNMENT, before + (threads - 1) * SCRATCH_BYTES);
  if (!pool) return NULL;
  /* The caller's scratch is in its workspace. */
  pool->scratch[0] = NULL;
  for (int n = 1; n < threads; n++) pool->scratch[n] = (char *)pool + before + (n - 1) * SCRATCH_BYTES;
  pool->parallel = raddle_parallel;
  pool->pool = raddle_pool_start(threads, pool->scratch);
  if (pool->pool) return pool;
  free(pool);
  return NULL;
}

void model_pool_stop(model_pool *pool) {
  if (pool) raddle_pool_stop(pool->pool);
  free(pool);
}
