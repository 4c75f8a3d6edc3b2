typedef struct raddle_pool raddle_pool;

/* Starts `threads - 1` threads: the caller is the first. Each has its own `scratch`, the caller's
   being that of its call. Returns null if the system refuses. */
raddle_pool *raddle_pool_start(int threads, char *const *scratch);
void raddle_pool_stop(raddle_pool *pool);

/* The `parallel` of a raddle_call, whose `pool` is a raddle_pool. */
void raddle_parallel(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                     raddle_int count);
