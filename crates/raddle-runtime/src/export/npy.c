/* Tensors as .npy files. */

#define MOST_AXES 32
#define MOST_HEADER_BYTES 4096

typedef struct {
  const char *name;
  char kind; /* as NumPy has it: b, f, i or u */
  int element_bytes, rank;
  int64_t shape[MOST_AXES];
  char *data;
} tensor;

typedef struct {
  const char *path;
  FILE *file;
  int is_swapped, is_fortran;
  tensor found;
} npy_file;

__attribute__((noreturn, format(printf, 2, 3))) static void fail(int status, const char *form, ...) {
  va_list arguments;
  va_start(arguments, form);
  fputs("error: ", stderr), vfprintf(stderr, form, arguments), fputc('\n', stderr);
  va_end(arguments);
  exit(status);
}

/* Huge pages spare a large program the misses of the address cache. */
static void *allocate(size_t bytes) {
  size_t page = bytes < (256 << 10) ? 64 : 2 << 20, whole = (bytes / page + 1) * page;
  void *memory;
  if (posix_memalign(&memory, page, whole)) fail(1, "%zu bytes do not fit in memory", bytes);
#ifdef MADV_HUGEPAGE
  if (page > 64) madvise(memory, whole, MADV_HUGEPAGE);
#endif
  return memory;
}

static char *path_in(const char *folder, const char *name, const char *ending) {
  size_t bytes = strlen(folder) + strlen(name) + strlen(ending) + 2;
  char *path = allocate(bytes);
  snprintf(path, bytes, "%s/%s%s", folder, name, ending);
  return path;
}

static size_t bytes_of(const tensor *t) {
  size_t bytes = (size_t)t->element_bytes;
  for (int n = 0; n < t->rank; n++) bytes *= (size_t)t->shape[n];
  return bytes;
}

/* Such as `2, 3,`. */
static const char *shape_text(const tensor *t, char text[MOST_AXES * 24]) {
  int length = text[0] = 0;
  for (int n = 0; n < t->rank; n++)
    length += snprintf(text + length, 24, "%lld, ", (long long)t->shape[n]);
  if (length) text[length - 1] = 0;
  return text;
}

/* What follows `key` and its colon in the header. */
static char *field(const npy_file *npy, char *header, const char *key) {
  char *place = strstr(header, key);
  if (!place || !(place = strchr(place, ':')))
    fail(1, "%s: the header has no `%s`; write the file with numpy.save", npy->path, key);
  return place + 1 + strspn(place + 1, " '\"(");
}

/* Reads as far as the data. */
static npy_file npy_open(const char *path) {
  npy_file npy = {path, fopen(path, "rb"), 0, 0, {0}};
  if (!npy.file) fail(1, "%s: cannot read the input: %s", path, strerror(errno));
  unsigned char start[12] = {0};
  char header[MOST_HEADER_BYTES + 1] = {0};
  int is_whole = fread(start, 1, 10, npy.file) == 10 && !memcmp(start, "\x93NUMPY", 6) &&
                 (start[6] == 1 || fread(start + 10, 1, 2, npy.file) == 2);
  size_t length = start[8] | start[9] << 8 | (size_t)(start[10] | start[11]) << 16;
  if (!is_whole || length > MOST_HEADER_BYTES || fread(header, 1, length, npy.file) != length)
    fail(1, "%s: this is not a .npy file; write it with numpy.save", path);
  char *type = field(&npy, header, "descr"), *shape = field(&npy, header, "shape");
  npy.is_swapped = *type == '>';
  type += strspn(type, "<>|=");
  npy.found.kind = *type, npy.found.element_bytes = *type ? atoi(type + 1) : 0;
  npy.is_fortran = *field(&npy, header, "fortran_order") == 'T';
  for (; *shape != ')'; shape += strspn(shape, "L, ")) {
    if (npy.found.rank == MOST_AXES || *shape < '0' || *shape > '9')
      fail(1, "%s: cannot read the header's `shape`; write the file with numpy.save", path);
    npy.found.shape[npy.found.rank++] = strtoll(shape, &shape, 10);
  }
  return npy;
}

static void npy_read(npy_file *npy, tensor *t) {
  const tensor *found = &npy->found;
  char wanted[MOST_AXES * 24], given[MOST_AXES * 24];
  if (found->kind != t->kind || found->element_bytes != t->element_bytes ||
      found->rank != t->rank || memcmp(found->shape, t->shape, sizeof t->shape))
    fail(1, "%s: input `%s` must have the type %c%d and the shape (%s), not %c%d and (%s)",
         npy->path, t->name, t->kind, t->element_bytes, shape_text(t, wanted),
         isalpha((unsigned char)found->kind) ? found->kind : '?', found->element_bytes,
         shape_text(found, given));
  size_t bytes = bytes_of(t), size = (size_t)t->element_bytes;
  char *stored = t->data = allocate(bytes);
  if (fread(stored, 1, bytes, npy->file) != bytes || fgetc(npy->file) != EOF)
    fail(1, "%s: the data is not as long as the header says; write the file again", npy->path);
  fclose(npy->file);
  if (t->kind == 'b')
    for (size_t n = 0; n < bytes; n++) stored[n] = stored[n] != 0;
  if (!npy->is_swapped && !npy->is_fortran) return;
  t->data = allocate(bytes);
  for (size_t element = 0; element < bytes / size; element++) {
    size_t source = npy->is_fortran ? 0 : element, rest = element;
    for (int n = t->rank - 1; n >= 0 && npy->is_fortran; rest /= (size_t)t->shape[n--])
      source = source * (size_t)t->shape[n] + rest % (size_t)t->shape[n];
    for (size_t n = 0; n < size; n++)
      t->data[element * size + n] = stored[source * size + (npy->is_swapped ? size - 1 - n : n)];
  }
  free(stored);
}

/* Returns 0 on failure. */
static int npy_write(const char *path, const tensor *t) {
  char header[MOST_HEADER_BYTES], shape[MOST_AXES * 24];
  int length = snprintf(header, sizeof header,
                        "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }",
                        t->element_bytes == 1 ? '|' : '<', t->kind, t->element_bytes,
                        shape_text(t, shape));
  int padded = (length + 11 + 63) / 64 * 64 - 10;
  FILE *file = fopen(path, "wb");
  if (!file) return 0;
  fprintf(file, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, padded & 255, padded >> 8, padded - 1, header);
  fwrite(t->data, 1, bytes_of(t), file);
  return !ferror(file) & !fclose(file);
}
