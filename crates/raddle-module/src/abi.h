typedef __INT64_TYPE__ raddle_int;
typedef struct raddle_call raddle_call;

/* Runs iterations begin..end of a parallel loop. `outer` holds the enclosing loops' values, and
   `scratch` belongs to the calling thread. */
typedef void raddle_task(const raddle_call *call, const raddle_int *outer, char *scratch,
                         raddle_int begin, raddle_int end);

/* The first index that was out of range: the number of its check, from 1, and its value. */
typedef struct { raddle_int check, value; } raddle_fault;

struct raddle_call {
  void *const *buffers;
  char *scratch; /* of the thread that calls the kernel */
  raddle_fault *fault;
  /* Shares iterations 0..count between the threads, and returns when all are done. Never nested. */
  void (*parallel)(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                   raddle_int count);
  void *pool;
  const raddle_int *sizes; /* of the dimensions that are known only at run time, if any */
};
