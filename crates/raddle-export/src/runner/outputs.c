/* Outputs are written under temporary names, and take their own only once all are complete. Links
   are followed, modes are kept, and pipes and devices are written as they are. */

typedef struct output {
  char *path, *part;
  int is_copied;
  struct output *next;
} output;

static output *volatile outputs;

static void remove_parts(void) {
  for (const output *o = outputs; o; o = o->next) unlink(o->part);
}

static void end_by_signal(int number) { remove_parts(), signal(number, SIG_DFL), raise(number); }

static void require_written(int is_written, const char *path) {
  if (!is_written) fail(1, "%s: cannot write the output: %s", path, strerror(errno));
}

/* Containers that share a folder may share a process's number too. */
static int64_t new_owner(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return getpid() * (int64_t)1000000000 + now.tv_nsec;
}

/* Processes that write one output together give the same `owner`. */
static output *plan_output(const char *folder, const char *name, int64_t owner) {
  char *path = path_in(folder, name, ".npy"), *real = realpath(path, NULL);
  struct stat found;
  int exists = !stat(path, &found), is_file = real && exists && S_ISREG(found.st_mode);
  for (const input_file *each = input_files; each && is_file; each = each->next)
    if (each->about.st_dev == found.st_dev && each->about.st_ino == found.st_ino)
      fail(1, "%s: cannot write the output: it is an input; choose another place", path);
  if (exists && S_ISDIR(found.st_mode)) fail(1, "%s: cannot write the output: it is a folder", path);
  require_written(!exists || !access(path, W_OK), path);
  output *o = allocate(sizeof *o);
  *o = (output){is_file ? real : path, NULL, !is_file && !lstat(path, &found), outputs};
  static int count;
  size_t bytes = strlen(o->path) + 64;
  int length = (int)(strrchr(o->path, '/') - o->path);
  o->part = allocate(bytes);
  snprintf(o->part, bytes, "%.*s/.raddle-%lld-%d", length, o->path, (long long)owner, count++);
  const int ends[] = {SIGINT, SIGTERM, SIGHUP};
  for (int n = 0; n < 3; n++)
    if (signal(ends[n], end_by_signal) == SIG_IGN) signal(ends[n], SIG_IGN);
  return outputs = o;
}

/* Makes the temporary file, as far as the data. */
static FILE *start_output(const output *o, const tensor *t) {
  char header[MOST_HEADER_BYTES];
  size_t bytes = npy_header(t, header);
  struct stat earlier;
  FILE *file = fopen(o->part, "wbx");
  require_written(file != NULL, o->path);
  if (!o->is_copied && !stat(o->path, &earlier)) fchmod(fileno(file), earlier.st_mode & 0777);
  require_written(fwrite(header, 1, bytes, file) == bytes, o->path);
  return file;
}

static void finish_outputs(void) {
  for (const output *o = outputs; o; o = o->next) {
    if (!o->is_copied) continue;
    static char block[1 << 16];
    FILE *from = fopen(o->part, "rb"), *to = fopen(o->path, "wb");
    require_written(from && to, o->path);
    for (size_t bytes; (bytes = fread(block, 1, sizeof block, from));) fwrite(block, 1, bytes, to);
    require_written(!ferror(from) && !ferror(to) && !fclose(from) && !fclose(to), o->path);
  }
  for (const output *o = outputs; o; o = o->next)
    require_written(!(o->is_copied ? unlink(o->part) : rename(o->part, o->path)), o->path);
}
