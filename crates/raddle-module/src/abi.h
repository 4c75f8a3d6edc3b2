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

/* The thread's floating-point mode, and the bits of it that make subnormal numbers zero. */
#if defined(__x86_64__)
#define RADDLE_FLUSHING 0x8040
#define RADDLE_MODE() ((raddle_int)__builtin_ia32_stmxcsr())
#define RADDLE_SET_MODE(mode) __builtin_ia32_ldmxcsr((unsigned)(mode))
#elif defined(__aarch64__)
#define RADDLE_FLUSHING 0x1000000
#define RADDLE_MODE() __extension__({ raddle_int now; __asm__ volatile("mrs %0, fpcr" : "=r"(now)); now; })
#define RADDLE_SET_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"((raddle_int)(mode)) : "memory")
#else
#define RADDLE_FLUSHING 0
#define RADDLE_MODE() 0
#define RADDLE_SET_MODE(mode) (void)(mode)
#endif

#define RADDLE_CALL_FLUSHING(kernel, call) \
  do { \
    raddle_int before = RADDLE_MODE(); \
    RADDLE_SET_MODE(before | RADDLE_FLUSHING); \
    kernel(call); \
    RADDLE_SET_MODE(before); \
  } while (0)
