/* @mark@. Which cells each rank owns, and how it gets those around them. */

static int rank, ranks, grid[2];
static box own;
static char *memory;

static int64_t length_of(range r) { return r.end - r.first; }
static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return value < least ? least : value > most ? most : value;
}

/* Even if it is empty, it lies in `b`. */
static range common(range a, range b) {
  int64_t first = clamp(a.first, b.first, b.end);
  return (range){first, clamp(a.end, first, b.end)};
}

/* The outer ranks take all that lies beyond the computed points. */
static box owned_by(int owner) {
  int place[2] = {owner / grid[1], owner % grid[1]};
  box part = whole;
  for (int n = 0; n < 2; n++) {
    int64_t first = computed.along[n].first, length = length_of(computed.along[n]);
    if (place[n] > 0) part.along[n].first = first + length * place[n] / grid[n];
    if (place[n] < grid[n] - 1) part.along[n].end = first + length * (place[n] + 1) / grid[n];
  }
  return part;
}

/* The one with the shortest cuts. Of two alike, that with more in x, whose halos lie in one piece. */
static void choose_grid(void) {
  double least = 0;
  for (int in_x = ranks; in_x > 0; in_x--) {
    int in_y = ranks / in_x;
    double cuts = (in_x - 1.0) * length_of(computed.along[1]) + (in_y - 1.0) * length_of(computed.along[0]);
    if (in_x * in_y == ranks && (in_x == ranks || cuts < least)) least = cuts, grid[0] = in_x, grid[1] = in_y;
  }
}

static char *data_of(const array *a) { return a->constant ? (char *)a->constant : memory + a->offset; }

/* Pages that a rank never touches cost it nothing. Huge ones would hold cells of other rows. */
static void hold_arrays(void) {
  if (whole.along[1].end == 1) grid[0] = ranks, grid[1] = 1;
  own = owned_by(rank);
  memory = mmap(NULL, all_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) fail(1, "cannot reserve addresses for %zu bytes: %s", all_bytes, strerror(errno));
#ifdef MADV_HUGEPAGE
  madvise(memory, all_bytes, grid[1] == 1 ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

/* Along one axis, the cells within `width` of a part: one piece, and one more round a periodic border. */
static range piece_of(box part, int n, int64_t width, int is_second) {
  range wide = {part.along[n].first - width, part.along[n].end + width}, all = whole.along[n];
  int64_t turn = wide.first < 0 ? all.end : -all.end;
  if (is_periodic[n] && length_of(wide) >= all.end) wide = all;
  if (!is_second) return wide;
  return is_periodic[n] ? (range){wide.first + turn, wide.end + turn} : (range){0, 0};
}

static MPI_Datatype cells_of(const array *a, range x, range y) {
  MPI_Datatype cell, plane, all;
  MPI_Type_contiguous((int)a->strides[1], MPI_BYTE, &cell);
  MPI_Type_create_hvector((int)length_of(x), (int)length_of(y), (MPI_Aint)a->strides[0], cell, &plane);
  MPI_Type_create_hvector(a->times, 1, (MPI_Aint)a->time_stride, plane, &all);
  MPI_Type_commit(&all);
  MPI_Type_free(&cell), MPI_Type_free(&plane);
  return all;
}

static MPI_Request *requests;
static int request_count, request_room;

/* Each rank gets cells straight from their owner. So corners need no second round, and a part may be
   thinner than the halo, or empty. Both ends start their messages in the same order. */
static void start_exchange(array *a, const int64_t width[2]) {
  if (width[0] <= a->halo[0] && width[1] <= a->halo[1]) return;
  a->halo[0] = width[0], a->halo[1] = width[1];
  for (int peer = 0; peer < ranks; peer++)
    for (int n = 0; n < 8 && peer != rank; n++) {
      int is_sent = n >> 2;
      box reader = is_sent ? owned_by(peer) : own, owner = is_sent ? own : owned_by(peer);
      range cells[2];
      size_t offset = a->start;
      for (int m = 0; m < 2; m++) {
        cells[m] = common(common(piece_of(reader, m, width[m], n >> m & 1), owner.along[m]), a->bounds.along[m]);
        offset += (size_t)(cells[m].first - a->bounds.along[m].first) * a->strides[m];
      }
      if (!length_of(cells[0]) || !length_of(cells[1])) continue;
      if (request_count == request_room && !(requests = realloc(requests, (request_room += 64) * sizeof *requests)))
        MPI_Abort(MPI_COMM_WORLD, 1);
      MPI_Datatype type = cells_of(a, cells[0], cells[1]);
      if (is_sent) MPI_Isend(data_of(a) + offset, 1, type, peer, 0, MPI_COMM_WORLD, &requests[request_count++]);
      else MPI_Irecv(data_of(a) + offset, 1, type, peer, 0, MPI_COMM_WORLD, &requests[request_count++]);
      MPI_Type_free(&type);
    }
}

static void finish_exchanges(void) {
  for (int n = 0; n < request_count; n++) MPI_Wait(&requests[n], MPI_STATUS_IGNORE);
  request_count = 0;
}
