/* @mark@. The optional threads. */

#define _DEFAULT_SOURCE

#include "@name@.h"

@abi@
/* Declared static first, so that each program in a process has its own. */
static struct raddle_pool *raddle_pool_start(int, char *const *);
static void raddle_pool_stop(struct raddle_pool *);
struct raddle_team;
static void raddle_pool_borrow(struct raddle_pool *, const struct raddle_team *)
    __attribute__((unused));
static void raddle_parallel(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);

@pool@
#define MOST_THREADS 1024
#define SCRATCH_BYTES ((size_t)@scratch_bytes@)

/* interface.c reads the first three members. */
struct model_pool {
  void (*parallel)(const raddle_call *, raddle_task *, const raddle_int *, raddle_int);
  void *pool;
  int (*reserve)(model_pool *, size_t);
  int threads;
  size_t scratch_bytes;
  /* The caller's scratch is in its workspace, so the first has the others' memory. */
  char *scratch[MOST_THREADS];
};

static void release(model_pool *pool) {
  if (pool->pool) raddle_pool_stop(pool->pool);
  free(pool->scratch[0]);
  pool->pool = pool->scratch[0] = NULL;
}

/* Starts the threads, unless they are running with so much scratch each. */
static int reserve(model_pool *pool, size_t bytes) {
  if (pool->pool && bytes <= pool->scratch_bytes) return 1;
  release(pool);
  pool->scratch[0] = aligned_alloc(MODEL_ALIGNMENT, (pool->threads - 1) * bytes + MODEL_ALIGNMENT);
  if (!pool->scratch[0]) return 0;
  for (int n = 1; n < pool->threads; n++) pool->scratch[n] = pool->scratch[0] + (n - 1) * bytes;
  pool->scratch_bytes = bytes;
  return (pool->pool = raddle_pool_start(pool->threads, pool->scratch)) != NULL;
}

model_pool *model_pool_start(int threads) {
  model_pool *pool = threads < 1 || threads > MOST_THREADS ? NULL : calloc(1, sizeof *pool);
  if (!pool) return NULL;
  pool->parallel = raddle_parallel, pool->reserve = reserve, pool->threads = threads;
  if (reserve(pool, SCRATCH_BYTES)) return pool;
  model_pool_stop(pool);
  return NULL;
}

void model_pool_stop(model_pool *pool) {
  if (pool) release(pool);
  free(pool);
}
