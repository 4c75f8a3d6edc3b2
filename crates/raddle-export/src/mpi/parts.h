/* @mark@. Which cells each rank owns, and where it keeps them. */

/* Beyond any coordinate. */
#define FAR ((int64_t)1 << 48)

static int rank, ranks, grid[2];
/* The cells that this rank owns, and those with the halo. */
static box own, frame;

static int64_t length_of(range r) { return r.end - r.first; }
static int is_empty(box b) { return !length_of(b.along[0]) || !length_of(b.along[1]); }
static int64_t clamp(int64_t value, int64_t least, int64_t most) {
  return value < least ? least : value > most ? most : value;
}

/* Even if it is empty, it lies in `b`. */
static box common(box a, box b) {
  for (int n = 0; n < 2; n++) {
    a.along[n].first = clamp(a.along[n].first, b.along[n].first, b.along[n].end);
    a.along[n].end = clamp(a.along[n].end, a.along[n].first, b.along[n].end);
  }
  return a;
}

/* The cells that the points of `b` read. */
static box widened(box b, reach by) {
  for (int n = 0; n < 2; n++) b.along[n].first += by.along[n].first, b.along[n].end += by.along[n].end;
  return b;
}

/* The computed points are shared evenly, and the outer ranks take all that lies beyond them. */
static box owned_by(int owner) {
  int place[2] = {owner / grid[1], owner % grid[1]};
  box part;
  for (int n = 0; n < 2; n++) {
    int64_t first = computed.along[n].first, length = length_of(computed.along[n]);
    part.along[n].first = place[n] == 0 ? -FAR : first + length * place[n] / grid[n];
    part.along[n].end = place[n] == grid[n] - 1 ? FAR : first + length * (place[n] + 1) / grid[n];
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

static size_t column_bytes(const array *a) { return (size_t)a->column * a->whole.element_bytes; }

/* Where the column at x and y lies in the array's memory. */
static size_t offset_of(const array *a, int64_t x, int64_t y) {
  int64_t plane = a->has_axis[0] ? x - a->held.along[0].first : 0;
  int64_t row = a->has_axis[1] ? y - a->held.along[1].first : 0;
  return (size_t)(plane * length_of(a->held.along[1]) + row) * column_bytes(a);
}

/* Returns their bytes. All that sweeps use have the same frame, so that kernels need one stride. */
static size_t hold_arrays(void) {
  own = owned_by(rank);
  frame = common(widened(own, halo), used);
  size_t total = 0;
  for (array *a = arrays; a < arrays + ARRAYS; a++) {
    a->held = a->is_used ? frame : common(own, a->bounds);
    for (int n = 0; n < 2; n++)
      if (!a->has_axis[n]) a->held.along[n] = a->bounds.along[n];
    size_t plane = (size_t)length_of(a->held.along[1]) * column_bytes(a);
    size_t bytes = (size_t)length_of(a->held.along[0]) * plane;
    /* A window that begins within a plane ends within the one after its last. */
    a->data = allocate(bytes + plane);
    total += bytes;
  }
  return total;
}
