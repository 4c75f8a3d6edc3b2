/* What every runner needs: .npy headers, memory, paths and numbers. The runner defines `fail`. */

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

/* No output may replace these. */
typedef struct input_file {
  struct stat about;
  struct input_file *next;
} input_file;
static input_file *input_files;

static FILE *open_input(const char *path) {
  input_file *noted = allocate(sizeof *noted);
  if (!stat(path, &noted->about)) noted->next = input_files, input_files = noted;
  return fopen(path, "rb");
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
  npy_file npy = {path, open_input(path), 0, 0, {0}};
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

static void npy_require(const npy_file *npy, const tensor *t) {
  const tensor *found = &npy->found;
  char wanted[MOST_AXES * 24], given[MOST_AXES * 24];
  if (found->kind != t->kind || found->element_bytes != t->element_bytes ||
      found->rank != t->rank || memcmp(found->shape, t->shape, sizeof t->shape))
    fail(1, "%s: input `%s` must have the type %c%d and the shape (%s), not %c%d and (%s)",
         npy->path, t->name, t->kind, t->element_bytes, shape_text(t, wanted),
         isalpha((unsigned char)found->kind) ? found->kind : '?', found->element_bytes,
         shape_text(found, given));
}

static void npy_refuse_length(const npy_file *npy) {
  fail(1, "%s: the data is not as long as the header says; write the file again", npy->path);
}

/* All that comes before the data. Returns its length. */
static size_t npy_header(const tensor *t, char header[MOST_HEADER_BYTES]) {
  char shape[MOST_AXES * 24];
  int length = snprintf(header, MOST_HEADER_BYTES,
                        "\x93NUMPY%c%c%c%c{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }",
                        1, 0, 0, 0, t->element_bytes == 1 ? '|' : '<', t->kind, t->element_bytes,
                        shape_text(t, shape));
  while (length % 64 != 63) header[length++] = ' ';
  header[length++] = '\n';
  header[8] = (char)(length - 10), header[9] = (char)((length - 10) >> 8);
  return (size_t)length;
}

static void make_folders(char *folder) {
  for (char *slash = folder; *slash && (slash = strchr(slash + 1, '/')); *slash = '/')
    *slash = 0, mkdir(folder, 0777);
  mkdir(folder, 0777);
}

static double number(const char *flag, const char *text, double least, double most) {
  char *end;
  double value = strtod(text, &end);
  if (end == text || *end || !(least <= value && value <= most) || (least && value != (int64_t)value))
    fail(2, "%s takes a number from %.0f to %.0f, not `%s`", flag, least, most, text);
  return value;
}
