/* @mark@. Each rank reads and writes its own part of the .npy files, which lie as its arrays do. */

static output *planned[OUTPUTS];

/* Some indices of each axis of a tensor, and one element among them. */
typedef struct {
  range along[MOST_AXES];
  int64_t at[MOST_AXES];
  int is_left;
} part;

static part part_of(const port *p) {
  const array *a = &arrays[p->array];
  part own_part = {.along = {{0, 1}}, .is_left = 1};
  for (int axis = 0; axis < p->whole.rank; axis++) {
    range all = {0, p->whole.shape[axis]};
    for (int n = 0; n < 2 && a->is_cut; n++) {
      int64_t origin = a->bounds.along[n].first;
      range cells = common(own.along[n], a->bounds.along[n]);
      if (a->axes[n] == axis) all = (range){cells.first - origin, cells.end - origin};
      if (!length_of(cells)) own_part.is_left = 0;
    }
    own_part.along[axis] = all, own_part.at[axis] = all.first;
    if (!length_of(all)) own_part.is_left = 0;
  }
  return own_part;
}

/* Moves to the next element along the axes from `first` to before `end`. */
static void advance(part *p, int first, int end) {
  while (end-- > first) {
    if (++p->at[end] < p->along[end].end) return;
    p->at[end] = p->along[end].first;
  }
  p->is_left = 0;
}

static size_t place_of(const tensor *t, const int64_t *at, int is_fortran) {
  size_t place = 0;
  for (int n = 0; n < t->rank; n++) {
    int axis = is_fortran ? t->rank - 1 - n : n;
    place = place * (size_t)t->shape[axis] + (size_t)at[axis];
  }
  return place * (size_t)t->element_bytes;
}

/* The bytes of the part that lie together in C order, and the first axis among them. */
static size_t run_bytes(const tensor *t, const part *p, int *axis) {
  size_t bytes = (size_t)t->element_bytes;
  for (*axis = t->rank; *axis > 0;) {
    bytes *= (size_t)length_of(p->along[--*axis]);
    if (length_of(p->along[*axis]) < t->shape[*axis]) break;
  }
  return bytes;
}

static void read_at(const npy_file *npy, off_t place, char *to, size_t bytes) {
  if (fseeko(npy->file, place, SEEK_SET) || fread(to, 1, bytes, npy->file) != bytes)
    fail(1, "%s: cannot read the data; write the file again", npy->path);
  size_t size = (size_t)npy->found.element_bytes;
  for (size_t n = 0; n < bytes && npy->found.kind == 'b'; n++) to[n] = to[n] != 0;
  for (char *element = to, kept; element < to + bytes && npy->is_swapped; element += size)
    for (char *low = element, *high = low + size - 1; low < high; low++, high--)
      kept = *low, *low = *high, *high = kept;
}

static void read_input(const char *folder, const port *p) {
  const tensor *t = &p->whole;
  npy_file npy = npy_open(path_in(folder, t->name, ".npy"));
  npy_require(&npy, t);
  off_t start = ftello(npy.file);
  if (fseeko(npy.file, 0, SEEK_END) || ftello(npy.file) - start != (off_t)bytes_of(t)) npy_refuse_length(&npy);
  part cells = part_of(p);
  char *data = data_of(&arrays[p->array]);
  if (npy.is_fortran && t->rank > 1) {
    /* The runs of the file go along the first axis. */
    size_t size = (size_t)t->element_bytes, count = (size_t)length_of(cells.along[0]);
    size_t stride = place_of(t, (int64_t[MOST_AXES]){1}, 0);
    char *run = allocate(count * size);
    for (; cells.is_left; advance(&cells, 1, t->rank)) {
      read_at(&npy, start + (off_t)place_of(t, cells.at, 1), run, count * size);
      char *to = data + place_of(t, cells.at, 0);
      for (size_t n = 0; n < count; n++) memcpy(to + n * stride, run + n * size, size);
    }
    free(run);
  }
  int axis;
  for (size_t bytes = run_bytes(t, &cells, &axis); cells.is_left; advance(&cells, 0, axis))
    read_at(&npy, start + (off_t)place_of(t, cells.at, 0), data + place_of(t, cells.at, 0), bytes);
  fclose(npy.file);
}

/* Before the steps, so that no run is lost for want of a place to write. */
static void start_outputs(char *folder) {
  int64_t owner = new_owner();
  MPI_Bcast(&owner, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
  if (rank == 0) make_folders(folder);
  for (int n = 0; n < OUTPUTS; n++) {
    const tensor *t = &ports[INPUTS + n].whole;
    planned[n] = plan_output(folder, t->name, owner);
    if (rank == 0) require_written(!fclose(start_output(planned[n], t)), planned[n]->path);
  }
}

static void write_output(const port *p, const output *o) {
  if (rank > 0 && !arrays[p->array].is_cut) return;
  char header[MOST_HEADER_BYTES];
  off_t start = (off_t)npy_header(&p->whole, header);
  FILE *file = fopen(o->part, "r+b");
  require_written(file && !setvbuf(file, NULL, _IONBF, 0), o->path);
  part cells = part_of(p);
  int axis;
  for (size_t bytes = run_bytes(&p->whole, &cells, &axis); cells.is_left; advance(&cells, 0, axis)) {
    size_t place = place_of(&p->whole, cells.at, 0);
    require_written(!fseeko(file, start + (off_t)place, SEEK_SET) &&
                    fwrite(data_of(&arrays[p->array]) + place, 1, bytes, file) == bytes, o->path);
  }
  require_written(!fclose(file), o->path);
}

/* In turns, since NFS may lose what two machines write to one page of a file at once. */
static void write_outputs(void) {
  for (int turn = 0; turn < ranks; turn++) {
    for (int n = 0; n < OUTPUTS && rank == turn; n++) write_output(&ports[INPUTS + n], planned[n]);
    agree(0, "");
  }
  if (rank == 0) finish_outputs();
  agree(0, "");
}
