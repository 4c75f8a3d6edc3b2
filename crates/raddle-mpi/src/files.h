/* @mark@. Each rank reads and writes its own part of the .npy files. */

/* Set while there are unfinished outputs. */
static const char *output_folder;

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

static void remove_unfinished_outputs(void) {
  for (const array *a = arrays; a < arrays + ARRAYS && output_folder; a++)
    if (is_output(a)) remove(path_in(output_folder, a->whole.name, ".part"));
}

static void require_written(int is_written) {
  if (!is_written) fail(1, "%s: cannot write the outputs: %s", output_folder, strerror(errno));
}

/* Before the steps, so that no run is lost for want of a place to write. */
static void start_outputs(char *folder) {
  make_folders(folder);
  output_folder = folder;
  for (const array *a = arrays; a < arrays + ARRAYS; a++) {
    if (!is_output(a)) continue;
    char header[MOST_HEADER_BYTES];
    size_t bytes = npy_header(&a->whole, header);
    FILE *file = fopen(path_in(folder, a->whole.name, ".part"), "wb");
    require_written(file && fwrite(header, 1, bytes, file) == bytes && !fclose(file));
  }
}

static void write_output(const array *a) {
  char header[MOST_HEADER_BYTES];
  off_t start = (off_t)npy_header(&a->whole, header);
  FILE *file = fopen(path_in(output_folder, a->whole.name, ".part"), "r+b");
  require_written(file && !setvbuf(file, NULL, _IONBF, 0));
  box part = common(own, a->bounds);
  int64_t y = part.along[1].first;
  size_t bytes = length_of(part.along[1]) * column_bytes(a);
  for (int64_t x = part.along[0].first; x < part.along[0].end && bytes; x++)
    require_written(!fseeko(file, start + place_in_file(a, x, y), SEEK_SET) &&
                    fwrite(a->data + offset_of(a, x, y), 1, bytes, file) == bytes);
  require_written(!fclose(file));
}

/* The files take their names only once all are complete. */
static void write_outputs(const char *folder) {
  output_folder = folder;
  for (const array *a = arrays; a < arrays + ARRAYS; a++)
    if (is_output(a)) write_output(a);
  agree(0, "");
  for (const array *a = arrays; a < arrays + ARRAYS && rank == 0; a++)
    if (is_output(a))
      require_written(!rename(path_in(folder, a->whole.name, ".part"), path_in(folder, a->whole.name, ".npy")));
  agree(0, "");
  output_folder = NULL;
}
