/* @mark@. Each rank reads and writes its own part of the .npy files. */

/* For each array that is an output. */
static output *planned[ARRAYS];

static int is_output(const array *a) { return a->whole.name && a->whole.rank > 0; }

/* Where the column at x and y lies among the data of a file in C order. */
static off_t place_in_file(const array *a, int64_t x, int64_t y) {
  const range *all = a->bounds.along;
  return ((x - all[0].first) * length_of(all[1]) + y - all[1].first) * (off_t)column_bytes(a);
}

static void read_at(const npy_file *npy, off_t place, char *to, size_t bytes) {
  if (fseeko(npy->file, place, SEEK_SET) || fread(to, 1, bytes, npy->file) != bytes)
    fail(1, "%s: cannot read the data; write the file again", npy->path);
}

/* In Fortran order the runs of the file go along x. */
static void read_transposed(const npy_file *npy, off_t start, array *a, box part) {
  const range *all = a->bounds.along, x = part.along[0];
  size_t size = (size_t)a->whole.element_bytes;
  char *run = allocate((size_t)length_of(x) * size);
  for (int64_t z = 0; z < a->column; z++)
    for (int64_t y = part.along[1].first; y < part.along[1].end; y++) {
      int64_t before = (z * length_of(all[1]) + y - all[1].first) * length_of(all[0]);
      read_at(npy, start + (before + x.first - all[0].first) * (off_t)size, run, length_of(x) * size);
      for (int64_t n = 0; n < length_of(x); n++)
        memcpy(a->data + offset_of(a, x.first + n, y) + z * size, run + n * size, size);
    }
  free(run);
}

/* With the halo, so that an array that nothing writes is never exchanged. */
static void read_input(const char *folder, array *a) {
  npy_file npy = npy_open(path_in(folder, a->whole.name, ".npy"));
  npy_require(&npy, &a->whole);
  off_t start = ftello(npy.file);
  if (fseeko(npy.file, 0, SEEK_END) || ftello(npy.file) - start != (off_t)bytes_of(&a->whole))
    npy_refuse_length(&npy);
  box part = common(a->held, a->bounds);
  int64_t y = part.along[1].first;
  size_t size = (size_t)a->whole.element_bytes, bytes = length_of(part.along[1]) * column_bytes(a);
  if (npy.is_fortran) read_transposed(&npy, start, a, part);
  for (int64_t x = part.along[0].first; x < part.along[0].end && bytes; x++) {
    char *run = a->data + offset_of(a, x, y), kept;
    if (!npy.is_fortran) read_at(&npy, start + place_in_file(a, x, y), run, bytes);
    for (size_t n = 0; n < bytes && a->whole.kind == 'b'; n++) run[n] = run[n] != 0;
    for (char *element = run; element < run + bytes && npy.is_swapped; element += size)
      for (char *low = element, *high = low + size - 1; low < high; low++, high--)
        kept = *low, *low = *high, *high = kept;
  }
  fclose(npy.file);
}

/* Before the steps, so that no run is lost for want of a place to write. */
static void start_outputs(char *folder) {
  int64_t owner = new_owner();
  MPI_Bcast(&owner, 1, MPI_INT64_T, 0, MPI_COMM_WORLD);
  if (rank == 0) make_folders(folder);
  for (int n = 0; n < ARRAYS; n++) {
    if (!is_output(&arrays[n])) continue;
    planned[n] = plan_output(folder, arrays[n].whole.name, owner);
    if (rank == 0) require_written(!fclose(start_output(planned[n], &arrays[n].whole)), planned[n]->path);
  }
}

static void write_output(const array *a, const output *o) {
  char header[MOST_HEADER_BYTES];
  off_t start = (off_t)npy_header(&a->whole, header);
  FILE *file = fopen(o->part, "r+b");
  require_written(file && !setvbuf(file, NULL, _IONBF, 0), o->path);
  box part = common(own, a->bounds);
  int64_t y = part.along[1].first;
  size_t bytes = length_of(part.along[1]) * column_bytes(a);
  for (int64_t x = part.along[0].first; x < part.along[0].end && bytes; x++)
    require_written(!fseeko(file, start + place_in_file(a, x, y), SEEK_SET) &&
                    fwrite(a->data + offset_of(a, x, y), 1, bytes, file) == bytes, o->path);
  require_written(!fclose(file), o->path);
}

/* In turns, since NFS may lose what two machines write to one page of a file at once. */
static void write_outputs(void) {
  for (int turn = 0; turn < ranks; turn++) {
    for (int n = 0; n < ARRAYS && rank == turn; n++)
      if (planned[n]) write_output(&arrays[n], planned[n]);
    agree(0, "");
  }
  if (rank == 0) finish_outputs();
  agree(0, "");
}
