/* @mark@. Runs the program on .npy files. */

#define _GNU_SOURCE
#define _DARWIN_C_SOURCE

#include <ctype.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "@name@.h"

#ifndef THREADS
#define THREADS 1
#endif

static const char usage[] =
    "usage: run IN_DIR OUT_DIR [--threads N] [--seconds S] [--weights FILE] [--dim NAME=N]\n"
    "  Reads NAME.npy for each input, and writes NAME.npy for each output.\n"
    "  --threads  the default is one for each processor that it may use\n"
    "  --seconds  also times warm runs for this long\n"
    "  --weights  the default is @name@.weights, beside this program\n"
    "  --dim      gives a size that no input's shape gives";

static void remove_parts(void);

__attribute__((noreturn, format(printf, 2, 3))) static void fail(int status, const char *form, ...) {
  va_list arguments;
  va_start(arguments, form);
  fputs("error: ", stderr), vfprintf(stderr, form, arguments), fputc('\n', stderr);
  va_end(arguments);
  remove_parts();
  exit(status);
}

@npy@
static void npy_read(npy_file *npy, tensor *t) {
  npy_require(npy, t);
  size_t bytes = bytes_of(t), size = (size_t)t->element_bytes;
  char *stored = t->data = allocate(bytes);
  if (fread(stored, 1, bytes, npy->file) != bytes || fgetc(npy->file) != EOF) npy_refuse_length(npy);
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

/* The program. Each table ends with an unused entry. */

enum { INPUTS = @input_count@, TENSORS = @tensor_count@, SIZES = @size_count@ };

static tensor tensors[] = {
@tensors@  {0},
};

/* Unless `input` is -1, or -2 for a size of the state, that input's `axis` is `scale` times the size, plus `offset`. */
static const struct {
  const char *name;
  int64_t least, most, input, axis, scale, offset;
} dimensions[] = {
@dimensions@  {0},
};

static int64_t sizes[SIZES + 1];
static char is_given[SIZES + 1];

@floor@

static void set_shapes(void) {
@shapes@}

static void run(model_context *context) {
@stream@  model_status status = model_run(context@arguments@);
  if (status == MODEL_BAD_INDEX)
    fail(1, "%s; it is %lld", context->error, (long long)context->error_value);
  if (status != MODEL_OK) fail(status == MODEL_BAD_PROCESSOR ? 4 : 1, "%s", context->error);
}

/* The command. */

static void give_size(const char *text) {
  size_t length = strcspn(text, "=");
  for (int n = 0; dimensions[n].name && text[length]; n++)
    if (strlen(dimensions[n].name) == length && !strncmp(text, dimensions[n].name, length)) {
      sizes[n] = (int64_t)number("--dim", text + length + 1, dimensions[n].least, dimensions[n].most);
      is_given[n] = 1;
      return;
    }
  fail(2, "--dim takes NAME=N, with one of the sizes in @name@.h, not `%s`", text);
}

static void read_inputs(const char *folder) {
  static npy_file files[INPUTS + 1];
  for (int n = 0; n < INPUTS; n++) files[n] = npy_open(path_in(folder, tensors[n].name, ".npy"));
  for (int n = 0; dimensions[n].name; n++) {
    if (is_given[n] || dimensions[n].input == -2) continue;
    const char *name = dimensions[n].name;
    if (dimensions[n].input < 0) fail(2, "no input gives the size `%s`; add --dim %s=N", name, name);
    const npy_file *file = &files[dimensions[n].input];
    sizes[n] = (file->found.shape[dimensions[n].axis] - dimensions[n].offset) / dimensions[n].scale;
    if (sizes[n] < dimensions[n].least || sizes[n] > dimensions[n].most)
      fail(1, "%s: its shape makes `%s` %lld, but the program was built for %lld to %lld", file->path,
           name, (long long)sizes[n], (long long)dimensions[n].least, (long long)dimensions[n].most);
  }
  set_shapes();
  for (int n = 0; n < INPUTS; n++) npy_read(&files[n], &tensors[n]);
  for (int n = INPUTS; n < TENSORS; n++) tensors[n].data = allocate(bytes_of(&tensors[n]));
}

static void *read_weights(const char *path) {
  FILE *file = open_input(path);
  if (!file) fail(1, "%s: cannot read the weights: %s; name them with --weights", path, strerror(errno));
  void *weights = allocate(MODEL_WEIGHTS_BYTES);
  if (fread(weights, 1, MODEL_WEIGHTS_BYTES, file) != MODEL_WEIGHTS_BYTES || fgetc(file) != EOF)
    fail(1, "%s: the weights must be %zu bytes long; copy them again", path, MODEL_WEIGHTS_BYTES);
  fclose(file);
  return weights;
}

static void write_outputs(char *folder, output *const *planned) {
  make_folders(folder);
  for (int n = INPUTS; n < TENSORS; n++) {
    FILE *file = start_output(planned[n], &tensors[n]);
    size_t bytes = bytes_of(&tensors[n]);
    require_written(fwrite(tensors[n].data, 1, bytes, file) == bytes && !fclose(file), planned[n]->path);
  }
  finish_outputs();
}

/* Those that this process may use. */
static long count_processors(void) {
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void time_runs(model_context *context, double seconds) {
  double start = milliseconds(), end = start + 1e3 * seconds, least = 0;
  long runs = 0;
  for (; runs < 3 || start < end; runs++) {
    run(context);
    double now = milliseconds();
    if (!runs || now - start < least) least = now - start;
    start = now;
  }
  printf("min %.3f ms (%ld runs)\n", least, runs);
}

int main(int count, char **words) {
  char *folders[2], *own_folder = strdup(words[0]), *slash = strrchr(own_folder, '/');
  if (slash) *slash = 0;
  const char *weights = path_in(slash ? own_folder : ".", "@name@", ".weights");
  long processors = THREADS ? count_processors() : 1;
  int given = 0, threads = processors < 1 ? 1 : processors > 1024 ? 1024 : (int)processors;
  double seconds = -1;
  for (int n = 1; n < count; n++) {
    const char *word = words[n];
    if (!strcmp(word, "--help")) return puts(usage) < 0;
    if (word[0] != '-' && given < 2) folders[given++] = words[n];
    else if (++n == count) fail(2, "cannot use `%s`\n%s", word, usage);
    else if (!strcmp(word, "--threads")) threads = (int)number(word, words[n], 1, THREADS ? 1024 : 1);
    else if (!strcmp(word, "--seconds")) seconds = number(word, words[n], 0, 1e6);
    else if (!strcmp(word, "--weights")) weights = words[n];
    else if (!strcmp(word, "--dim")) give_size(words[n]);
    else fail(2, "cannot use `%s`\n%s", word, usage);
  }
  if (given < 2) fail(2, "name two folders\n%s", usage);

  read_inputs(folders[0]);
  model_context context = {read_weights(weights), allocate(@workspace_bytes@), NULL, NULL, 0};
  static output *planned[TENSORS];
  for (int n = INPUTS; n < TENSORS; n++) planned[n] = plan_output(folders[1], tensors[n].name, new_owner());
#if THREADS
  if (threads > 1 && !(context.pool = model_pool_start(threads)))
    fail(2, "cannot start %d threads; use fewer", threads);
#endif
  run(&context);
  if (seconds >= 0) time_runs(&context, seconds);
#if THREADS
  model_pool_stop(context.pool);
#endif
  (void)threads;
  write_outputs(folders[1], planned);
  return 0;
}
