/* @mark@. One sweep: the halos travel while the interior is computed.

   Each rank gets what it reads straight from the owner. So corners need no second round, and a part
   may be thinner than the halo, or empty. */

extern void (*const model_kernels[])(const raddle_call *);

/* MPI may move data only while it is being called, so the interior is computed in this many slabs. */
#define SLABS 8

typedef struct {
  int array, peer, is_sent;
  size_t offset;
  MPI_Datatype cells;
} message;

/* For each sweep. Both ends list their messages in the order of the windows. */
static struct {
  int count;
  message *messages;
  MPI_Request *requests;
  MPI_Status *statuses;
} exchanges[SWEEPS + 1];

static char *scratch;

static MPI_Datatype cells_of(const array *a, box b) {
  MPI_Datatype element, column, cells;
  MPI_Type_contiguous(a->whole.element_bytes, MPI_BYTE, &element);
  MPI_Type_contiguous((int)a->column, element, &column);
  MPI_Type_vector((int)length_of(b.along[0]), (int)length_of(b.along[1]),
                  (int)length_of(a->held.along[1]), column, &cells);
  MPI_Type_commit(&cells);
  MPI_Type_free(&element), MPI_Type_free(&column);
  return cells;
}

/* Returns their number, and writes them if there is a list. */
static int find_messages(const sweep *s, message *list) {
  int count = 0;
  for (const window *w = s->windows; w < s->windows + s->window_count; w++)
    for (int peer = 0; peer < ranks; peer++)
      for (int is_sent = 0; is_sent < 2 && peer != rank && w->is_exchanged; is_sent++) {
        box points = common(s->region, is_sent ? owned_by(peer) : own);
        box cells = common(widened(points, w->reach), is_sent ? own : owned_by(peer));
        if (is_empty(points) || is_empty(cells)) continue;
        const array *a = &arrays[w->array];
        size_t offset = offset_of(a, cells.along[0].first, cells.along[1].first);
        if (list) list[count] = (message){w->array, peer, is_sent, offset, cells_of(a, cells)};
        count++;
      }
  return count;
}

static void plan_sweeps(void) {
  scratch = allocate(scratch_bytes);
  for (int n = 0; n < SWEEPS; n++) {
    size_t count = (size_t)find_messages(&sweeps[n], NULL);
    exchanges[n].messages = allocate(count * sizeof(message));
    exchanges[n].requests = allocate(count * sizeof(MPI_Request));
    exchanges[n].statuses = allocate(count * sizeof(MPI_Status));
    exchanges[n].count = find_messages(&sweeps[n], exchanges[n].messages);
  }
}

static void free_messages(void) {
  for (int n = 0; n < SWEEPS; n++)
    for (int m = 0; m < exchanges[n].count; m++) MPI_Type_free(&exchanges[n].messages[m].cells);
}

static void alone(const raddle_call *call, raddle_task *task, const raddle_int *outer,
                  raddle_int count) {
  if (count > 0) task(call, outer, call->scratch, 0, count);
}

static void compute(const sweep *s, range x, range y) {
  int64_t rows = length_of(y), gap = length_of(frame.along[1]) - rows - s->more_rows + 1;
  for (; x.first < x.end && rows > 0; x.first += most_planes) {
    raddle_int corner[] = {x.first, y.first}, sizes[] = {clamp(length_of(x), 1, most_planes), rows, gap};
    void *windows[MOST_BUFFERS], *buffers[MOST_BUFFERS];
    for (int n = 0; n < s->window_count; n++) {
      const array *a = &arrays[s->windows[n].array];
      const range *from = s->windows[n].reach.along;
      windows[n] = a->data + offset_of(a, x.first + from[0].first, y.first + from[1].first);
    }
    windows[s->window_count] = corner;
    raddle_fault fault = {0, 0};
    raddle_call call = {buffers, scratch, &fault, alone, NULL, sizes};
    for (const kernel_call *c = s->calls; c < s->calls + s->call_count; c++) {
      for (int n = 0; n < c->count; n++) buffers[n] = windows[c->windows[n]];
      model_kernels[c->kernel](&call);
    }
  }
}

/* Those of `points` that wait for no message. */
static box interior(const sweep *s, box points) {
  for (const window *w = s->windows; w < s->windows + s->window_count; w++) {
    box safe = own;
    for (int n = 0; n < 2 && w->is_exchanged; n++)
      safe.along[n].first -= w->reach.along[n].first, safe.along[n].end -= w->reach.along[n].end;
    points = common(safe, points);
  }
  return points;
}

static void run_sweep(int number) {
  const sweep *s = &sweeps[number];
  int count = exchanges[number].count, has_arrived = count == 0;
  MPI_Request *requests = exchanges[number].requests;
  for (int n = 0; n < count; n++) {
    const message *m = &exchanges[number].messages[n];
    char *first = arrays[m->array].data + m->offset;
    if (m->is_sent) MPI_Isend(first, 1, m->cells, m->peer, 0, MPI_COMM_WORLD, &requests[n]);
    else MPI_Irecv(first, 1, m->cells, m->peer, 0, MPI_COMM_WORLD, &requests[n]);
  }
  box points = common(s->region, own), inner = interior(s, points);
  range x = inner.along[0], y = inner.along[1];
  for (range slab = {x.first, x.first}; slab.end < x.end; slab.first = slab.end) {
    if (!has_arrived) MPI_Testall(count, requests, &has_arrived, exchanges[number].statuses);
    slab.end = has_arrived ? x.end : clamp(slab.first + length_of(x) / SLABS + 1, x.first, x.end);
    compute(s, slab, y);
  }
  MPI_Waitall(count, requests, exchanges[number].statuses);
  compute(s, (range){points.along[0].first, x.first}, points.along[1]);
  compute(s, (range){x.end, points.along[0].end}, points.along[1]);
  compute(s, x, (range){points.along[1].first, y.first});
  compute(s, x, (range){y.end, points.along[1].end});
}
