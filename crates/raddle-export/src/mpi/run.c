/* @mark@. Runs the program on .npy files, on any number of ranks.
   Compile it without KERNEL_FLAGS, so that any processor gets as far as the check of its instructions. */

#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#define _FILE_OFFSET_BITS 64

#include <ctype.h>
#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: mpirun -n RANKS run IN_DIR OUT_DIR [--grid XxY] [--threads N] [--depth N] [--seconds S]\n"
    "  Reads NAME.npy for each input, and writes NAME.npy for each output.\n"
    "  --grid     the ranks along x and along y; the default has the shortest cuts\n"
    "  --threads  those of each rank; the default is 1\n"
    "  --depth    the steps between two exchanges of halos; the default suits the time tiles\n"
    "  --seconds  afterwards, times warm runs for this long";

/* All ranks call it together, those that failed by way of `fail`. If any did, all end. */
static void agree(int status, const char *error);

__attribute__((noreturn, format(printf, 2, 3))) static void fail(int status, const char *form, ...) {
  char error[8192];
  va_list arguments;
  va_start(arguments, form);
  vsnprintf(error, sizeof error, form, arguments);
  va_end(arguments);
  agree(status, error);
  abort();
}

@abi@
@processor@
@npy@
@pool@
#include "program.h"

#include "parts.h"

#include "files.h"
#include "steps.h"

static void agree(int status, const char *error) {
  struct { int status, rank; } mine = {status, rank}, worst;
  MPI_Allreduce(&mine, &worst, 1, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
  if (!worst.status) return;
  if (worst.rank == rank) fprintf(stderr, "error: %s\n", error);
  if (rank == 0) remove_parts();
  MPI_Finalize();
  exit(worst.status);
}

static double greatest(double mine) {
  double found;
  MPI_Allreduce(&mine, &found, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return found;
}

/* Returns the seconds that the slowest rank took. */
static double timed_steps(void) {
  agree(0, "");
  double start = MPI_Wtime();
  run_steps();
  return greatest(MPI_Wtime() - start);
}

static void time_runs(double seconds) {
  double least = 0;
  long runs = 0;
  for (; runs < 3 || seconds > 0; runs++) {
    double start = MPI_Wtime(), taken = timed_steps();
    if (!runs || taken < least) least = taken;
    seconds -= greatest(MPI_Wtime() - start);
  }
  if (rank == 0) printf("min %.3f ms (%ld runs)\n", 1e3 * least, runs);
}

static void give_grid(const char *text) {
  char *middle, *end = NULL;
  long in_x = strtol(text, &middle, 10), in_y = tolower((unsigned char)*middle) == 'x' ? strtol(middle + 1, &end, 10) : 0;
  if (in_x < 1 || in_y < 1 || *end || ranks % in_x || ranks / in_x != in_y)
    fail(2, "--grid takes two numbers whose product is the count of ranks, such as %dx1, not `%s`", ranks, text);
  grid[0] = (int)in_x, grid[1] = (int)in_y;
}

int main(int count, char **words) {
  int provided;
  MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  choose_grid();
  char *folders[2];
  int given = 0;
  double seconds = -1;
  for (int n = 1; n < count; n++) {
    const char *word = words[n];
    if (!strcmp(word, "--help")) return (rank == 0 && puts(usage) < 0) | MPI_Finalize();
    if (word[0] != '-' && given < 2) folders[given++] = words[n];
    else if (++n == count) fail(2, "cannot use `%s`\n%s", word, usage);
    else if (!strcmp(word, "--grid")) give_grid(words[n]);
    else if (!strcmp(word, "--threads")) threads = (int)number(word, words[n], 1, sizeof scratch / sizeof *scratch);
    else if (!strcmp(word, "--depth")) given_depth = (int64_t)number(word, words[n], 1, 65536);
    else if (!strcmp(word, "--seconds")) seconds = number(word, words[n], 0, 1e6);
    else fail(2, "cannot use `%s`\n%s", word, usage);
  }
  if (given < 2) fail(2, "name two folders\n%s", usage);
  if (!has_instructions())
    fail(4, "the processor of rank %d cannot run code for `@target@`; build for its own target", rank);

  if (threads > 1 && provided < MPI_THREAD_FUNNELED) fail(2, "this MPI allows no threads; leave out --threads");

  hold_arrays();
  for (int n = 0; n < INPUTS; n++) read_input(folders[0], &ports[n]);
  start_threads();
  agree(0, "");
  start_outputs(folders[1]);
  double taken = timed_steps();
  write_outputs();
  if (rank == 0) printf("%d x %d ranks of %d thread(s): %.3f ms\n", grid[0], grid[1], threads, 1e3 * taken);
  if (seconds >= 0) time_runs(seconds);
  raddle_pool_stop(pool);
  return MPI_Finalize();
}
