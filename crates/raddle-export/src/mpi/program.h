/* @mark@. The arrays and the sweeps of the stencil. */

typedef struct { int64_t first, end; } range;
/* Along x and y. A column along z is never cut. */
typedef struct { range along[2]; } box;
/* The offsets from a point at which something is read. Here `end` is the last of them. */
typedef box reach;

typedef struct {
  tensor whole; /* as its file has it; only an argument has a name */
  box bounds;
  int has_axis[2]; /* if not, it is the same all along that axis */
  int64_t column;  /* elements along z */
  int is_used;
  box held; /* by this rank */
  char *data;
} array;

/* A kernel sees an array from the first cell that its box needs. */
typedef struct {
  int array;
  reach reach;
  int is_exchanged;
} window;

enum { ARRAYS = @array_count@, SWEEPS = @sweep_count@, MOST_BUFFERS = @most_buffers@ };

typedef struct {
  int kernel, count;
  int windows[MOST_BUFFERS]; /* the one after the sweep's last is the corner of the box */
} kernel_call;

typedef struct {
  box region;
  int64_t more_rows; /* the most that a window has beyond those of the box */
  int window_count;
  const window *windows;
  int call_count;
  const kernel_call *calls;
} sweep;

/* The points that some sweep computes, and the cells of the arrays that some sweep uses. */
static const box computed = @computed@, used = @used@;
static const reach halo = @halo@;
/* The most planes that a kernel takes at once, and the memory that it needs for itself. */
static const int64_t most_planes = @most_planes@;
static const size_t scratch_bytes = @scratch_bytes@;

/* Each table ends with an unused entry. */
static array arrays[] = {
@arrays@  {.column = 0},
};

static const sweep sweeps[] = {
@sweeps@  {.call_count = 0},
};

__attribute__((unused)) static void run_sweep(int number);

#define TRIPS(counter) (*(int64_t *)arrays[counter].data)
#define REPEAT(counter, trips) for (TRIPS(counter) = 0; TRIPS(counter) < trips; TRIPS(counter)++)

static void run_steps(void) {
@steps@}
