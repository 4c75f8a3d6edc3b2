/* @mark@. Makes the calls, and between them exchanges halos that last for several steps. */

extern void (*const model_kernels[])(const raddle_call *);

/* The share of a rank's points that it may compute for its neighbours too, to exchange less often. */
#define MOST_REPEATED 0.1

static int threads = 1;
static int64_t given_depth;
static char *scratch[1024];
static raddle_pool *pool;

static void start_threads(void) {
  for (int n = 0; n < threads; n++) scratch[n] = allocate(scratch_bytes);
  if (!(pool = raddle_pool_start(threads, scratch))) fail(1, "cannot start %d threads", threads);
}

/* The steps between two exchanges: a time tile's, or an equal part of them. All ranks choose alike. */
static int64_t depth_of(const call *c) {
  double each_step = 0;
  for (int n = 0; n < 2; n++) {
    int sides = grid[n] == 1 ? 0 : grid[n] == 2 && !is_periodic[n] ? 1 : 2;
    each_step += 0.5 * sides * c->growth[n] * grid[n] / length_of(computed.along[n]);
  }
  if (given_depth) return given_depth;
  int64_t most = each_step * c->depth > MOST_REPEATED ? 1 + (int64_t)(MOST_REPEATED / each_step) : c->depth;
  return (c->depth - 1) / ((c->depth - 1) / most + 1) + 1;
}

static void take_steps(const call *c, int64_t first, int64_t end) {
  for (const halo *h = c->halos; h->length; h++) {
    int64_t width[2];
    for (int n = 0; n < 2; n++) width[n] = clamp(h->width[n] + (end - first - 1) * c->growth[n], 0, whole.along[n].end);
    start_exchange(&arrays[h->ring[first % h->length]], width);
  }
  finish_exchanges();
  void *buffers[MOST_ARGUMENTS];
  for (int n = 0; c->arguments[n] >= 0; n++) buffers[n] = data_of(&arrays[c->arguments[n]]);
  const raddle_int sizes[] = {own.along[0].first, own.along[0].end, own.along[1].first, own.along[1].end, first, end};
  raddle_fault fault = {0, 0};
  model_kernels[c->kernel](&(raddle_call){buffers, scratch[0], &fault, raddle_parallel, pool, sizes});
  for (const int *n = c->writes; *n >= 0; n++) arrays[*n].halo[0] = arrays[*n].halo[1] = 0;
  if (fault.check) fail(1, "%s; it is %lld", c->faults[fault.check - 1], (long long)fault.value);
  if (c->faults[0]) agree(0, "");
}

/* One rank has each sample, and the others have zeros. */
static void combine_samples(const array *a) {
  for (size_t done = 0, most = 1 << 30; done < a->bytes; done += most) {
    int bytes = (int)(a->bytes - done < most ? a->bytes - done : most);
    MPI_Allreduce(MPI_IN_PLACE, data_of(a) + done, bytes, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
  }
}

static void run_steps(void) {
  for (const call *c = calls; c < calls + CALLS; c++) {
    for (int64_t first = 0, end, depth = depth_of(c); first < c->steps; first = end) {
      int64_t tile_end = given_depth ? c->steps : (first / c->depth + 1) * c->depth;
      end = clamp(first + depth, first, clamp(tile_end, first, c->steps));
      take_steps(c, first, end);
    }
    for (const int *n = c->samples; *n >= 0; n++) combine_samples(&arrays[*n]);
  }
}
