/* @mark@. The arrays and the calls of the program. */

typedef struct { int64_t first, end; } range;
/* Along x and y. */
typedef struct { range along[2]; } box;

/* Each rank has the addresses of a whole array. Of one that is cut, it touches only its part. */
typedef struct {
  size_t offset, bytes;
  const unsigned char *constant;
  int is_cut;
  int axes[2]; /* those that run along x and y, or -1 */
  box bounds;
  /* Where its first cell lies; the bytes from one to the next along x and y; its times, if it has them. */
  size_t start, strides[2], time_stride;
  int times;
  int64_t halo[2]; /* how far around its own cells this rank has the right values */
} array;

typedef struct {
  tensor whole;
  int array;
} port;

/* What one step reads around its points. In step t, the field is in the array `ring[t % length]`. */
typedef struct {
  int64_t width[2];
  int length;
  const int *ring;
} halo;

/* Each list of arrays ends with -1, that of halos with an empty ring, and that of faults with null. */
typedef struct {
  int kernel;
  const int *arguments, *writes, *samples;
  const halo *halos;
  /* A call may take several of the steps of a time tile. Each widens the halos by `growth`. */
  int64_t steps, depth, growth[2];
  const char *const *faults;
} call;

enum { INPUTS = @input_count@, OUTPUTS = @output_count@, CALLS = @call_count@, MOST_ARGUMENTS = @most_arguments@ };

/* All the cells, and the points that the ranks share evenly. */
static const box whole = @whole@, computed = @computed@;
static const int is_periodic[2] = @is_periodic@;
static const size_t all_bytes = @all_bytes@, scratch_bytes = @scratch_bytes@;

@constants@static array arrays[] = {
@arrays@};

static const port ports[] = {
@ports@};

/* It ends with an unused entry. */
static const call calls[] = {
@calls@  {.kernel = 0},
};
