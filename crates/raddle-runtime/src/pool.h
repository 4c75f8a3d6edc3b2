typedef struct raddle_pool raddle_pool;

/* Starts `threads - 1` threads: the caller is the first. Each has its own `scratch`, the caller's
   being that of its call. Returns null if the system refuses. */
raddle_pool *raddle_pool_start(int threads, char *const *scratch);
void raddle_pool_stop(raddle_pool *pool);

/* OpenMP's GOMP_parallel and omp_get_thread_num. */
typedef struct raddle_team {
  void (*parallel)(void (*work)(void *), void *argument, unsigned threads, unsigned flags);
  int (*thread_number)(void);
} raddle_team;

/* Loops then run on that team's threads, while the pool's own sleep. Null ends that. */
void raddle_pool_borrow(raddle_pool *pool, const raddle_team *team);

/* The `parallel` of a raddle_call, whose `pool` is a raddle_pool. */
void raddle_parallel(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                     raddle_int count);
