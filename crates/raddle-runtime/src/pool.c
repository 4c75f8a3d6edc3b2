/* The thread pool. It follows abi.h and pool.h. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Two cache lines, since processors fetch them in pairs. */
#define APART _Alignas(128)
#define SPIN_NANOSECONDS 1000000
#define STACK_BYTES (8 << 20)

typedef struct {
  /* The units of its range that nobody has taken: the first in the low half, the end in the high. */
  APART _Atomic uint64_t range;
  APART raddle_pool *pool;
  char *scratch;
  pthread_t thread;
} worker;

struct raddle_pool {
  /* Odd while a loop is open to workers. The loop's description is written only when it is even. */
  APART _Atomic uint64_t epoch;
  const raddle_call *call;
  raddle_task *task;
  const raddle_int *outer;
  raddle_int count, unit, flushing;
  APART atomic_int working;
  APART atomic_int sleeping, stopping;
  int threads;
  const raddle_team *team;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  worker workers[];
};

/* Every so often lets another thread have the core, and then returns 1. */
static int relax(unsigned *spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
  if (++*spins % 256) return 0;
  sched_yield();
  return 1;
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Runs what is left of one range, an eighth at a time. Its owner takes from the front and the
   others from the back, so that the owner's iterations stay contiguous. */
static void drain(raddle_pool *pool, worker *owner, worker *self) {
  uint64_t range = atomic_load(&owner->range);
  for (;;) {
    uint64_t first = (uint32_t)range, end = range >> 32, share = (end - first + 7) / 8;
    if (!share) return;
    uint64_t rest = range - (share << 32), begin = end - share;
    if (owner == self) rest = range + share, begin = first;
    if (!atomic_compare_exchange_weak(&owner->range, &range, rest)) continue;
    raddle_int stop = (raddle_int)(begin + share) * pool->unit;
    pool->task(pool->call, pool->outer, self->scratch, (raddle_int)begin * pool->unit,
               stop < pool->count ? stop : pool->count);
    range = rest;
  }
}

static void take_part(raddle_pool *pool, worker *self) {
  int place = (int)(self - pool->workers);
  /* Every thread treats subnormal numbers as the caller does. */
  raddle_int mode = RADDLE_MODE(), differing = (mode & RADDLE_FLUSHING) ^ pool->flushing;
  if (differing) RADDLE_SET_MODE(mode ^ differing);
  for (int n = 0; n < pool->threads; n++)
    drain(pool, &pool->workers[(place + n) % pool->threads], self);
  if (differing) RADDLE_SET_MODE(mode);
}

static void wait_for_change(raddle_pool *pool, uint64_t epoch) {
  int64_t deadline = 0;
  for (unsigned spins = 0; atomic_load(&pool->epoch) == epoch;) {
    if (!relax(&spins)) continue;
    if (!deadline) deadline = nanoseconds() + SPIN_NANOSECONDS;
    if (nanoseconds() < deadline) continue;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleeping, 1);
    while (atomic_load(&pool->epoch) == epoch) pthread_cond_wait(&pool->wake, &pool->lock);
    atomic_fetch_sub(&pool->sleeping, 1);
    pthread_mutex_unlock(&pool->lock);
  }
}

static void announce(raddle_pool *pool, uint64_t step) {
  atomic_fetch_add(&pool->epoch, step);
  if (!atomic_load(&pool->sleeping)) return;
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *argument) {
  worker *self = argument;
  raddle_pool *pool = self->pool;
  for (;;) {
    uint64_t epoch = atomic_load(&pool->epoch);
    if (atomic_load(&pool->stopping)) return NULL;
    if (epoch & 1) {
      /* Either the caller sees this thread working, or this thread sees the loop closed. So the
         caller never waits for a thread that was asleep or had no core. */
      atomic_fetch_add(&pool->working, 1);
      if (atomic_load(&pool->epoch) == epoch) take_part(pool, self);
      atomic_fetch_sub(&pool->working, 1);
    }
    wait_for_change(pool, epoch);
  }
}

static void serve_in_team(void *argument) {
  raddle_pool *pool = argument;
  take_part(pool, &pool->workers[pool->team->thread_number()]);
}

void raddle_pool_borrow(raddle_pool *pool, const raddle_team *team) { pool->team = team; }

void raddle_parallel(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                     raddle_int count) {
  raddle_pool *pool = call->pool;
  raddle_int threads = pool->threads;
  if (count <= 0) return;
  if (threads == 1 || count == 1) {
    task(call, outer, call->scratch, 0, count);
    return;
  }
  raddle_int unit = count / (threads * 512) + 1, units = (count + unit - 1) / unit;
  pool->call = call, pool->task = task, pool->outer = outer;
  pool->count = count, pool->unit = unit, pool->flushing = RADDLE_MODE() & RADDLE_FLUSHING;
  pool->workers[0].scratch = call->scratch;
  for (raddle_int n = 0; n < threads; n++) {
    uint64_t first = (units * n + threads - 1) / threads;
    uint64_t end = (units * (n + 1) + threads - 1) / threads;
    atomic_store_explicit(&pool->workers[n].range, end << 32 | first, memory_order_relaxed);
  }
  if (pool->team) {
    pool->team->parallel(serve_in_team, pool, (unsigned)threads, 0);
    return;
  }
  announce(pool, 1);
  take_part(pool, &pool->workers[0]);
  atomic_fetch_add(&pool->epoch, 1);
  for (unsigned spins = 0; atomic_load(&pool->working);) relax(&spins);
}

raddle_pool *raddle_pool_start(int threads, char *const *scratch) {
  size_t bytes = sizeof(raddle_pool) + threads * sizeof(worker);
  raddle_pool *pool = aligned_alloc(_Alignof(raddle_pool), bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  for (; pool->threads < threads; pool->threads++) {
    worker *next = &pool->workers[pool->threads];
    next->pool = pool;
    next->scratch = scratch[pool->threads];
    if (pool->threads && pthread_create(&next->thread, &attributes, serve, next)) break;
  }
  pthread_attr_destroy(&attributes);
  if (pool->threads == threads) return pool;
  raddle_pool_stop(pool);
  return NULL;
}

void raddle_pool_stop(raddle_pool *pool) {
  atomic_store(&pool->stopping, 1);
  announce(pool, 2);
  for (int n = 1; n < pool->threads; n++) pthread_join(pool->workers[n].thread, NULL);
  pthread_cond_destroy(&pool->wake);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}
