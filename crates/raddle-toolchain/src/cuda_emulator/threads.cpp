/* Runs one block at a time, with a fibre for each thread.

   This is compiled without the sanitizer, so that its own state is out of sight. A switch between
   fibres orders nothing: only `release` and `acquire`, where the hardware synchronises, do. */
#define _XOPEN_SOURCE 700
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef RADDLE_SANITIZED
extern "C" {
void *__tsan_get_current_fiber(), *__tsan_create_fiber(unsigned);
void __tsan_switch_to_fiber(void *, unsigned), __tsan_acquire(void *), __tsan_release(void *);
void __tsan_read_range(const void *, size_t), __tsan_write_range(void *, size_t);
}
#define SANITIZED(call) call
#else
#define SANITIZED(call) (void)0
#endif

typedef unsigned char u8;
typedef unsigned long long u64;
typedef long long i64;

enum { WARP = 32, WARPGROUP = 128, MAX_THREADS = 1024, MAX_SHARED = 227 << 10, STACK = 1 << 20 };
const u64 POISON = ~0ull;

struct Matrix {
  float *results;
  int columns, group;
  raddle_operands type;
  u64 a, b;
  bool flip_a, flip_b, has_registers;
  unsigned registers[4];
};

/* The standard library is left out, since it would be most of the time to compile. */
template <class T> struct List {
  T *items;
  size_t count, room;
  void push(const T &item) {
    if (count == room) items = (T *)realloc(items, (room = 2 * room + 8) * sizeof item);
    items[count++] = item;
  }
};

struct Unfenced { unsigned start, bytes; bool is_write; };

struct Thread {
  ucontext_t context;
  void *fibre;
  int number;
  bool is_done;
  /* It sleeps for as long as `*counter` is `seen`. */
  const unsigned *counter;
  unsigned seen;
  const char *awaits;
  unsigned stores_issued, stores_read;
  List<Matrix> matrices;
  int groups;
  bool is_fenced;
  u64 iteration;
  /* Its accesses to shared memory since its last proxy fence. */
  List<Unfenced> unfenced;
};

/* A point that some threads must all reach. */
struct Meeting { int arrived; unsigned round; char order[2]; };

static Thread threads[MAX_THREADS], engine, *current;
static int grid[3], block[3], block_index[3], thread_count;
static i64 shared_bytes;
alignas(1024) static u8 shared[MAX_SHARED];
static u8 *memory;
static i64 memory_bytes;
static Meeting whole_block, workers, warps[MAX_THREADS / WARP];
static u64 lanes[2][MAX_THREADS];
static raddle_entry *kernel;
static void **parameters;
static char block_start, block_end;

static void release(void *order) { SANITIZED(__tsan_release(order)); }
static void acquire(void *order) { SANITIZED(__tsan_acquire(order)); }
static void note_read(const void *start, size_t bytes) { SANITIZED(__tsan_read_range(start, bytes)); }
static void note_write(void *start, size_t bytes) { SANITIZED(__tsan_write_range(start, bytes)); }

void raddle_require(bool holds, const char *fault) {
  if (holds) return;
  fprintf(stderr, "in block (%d, %d, %d), thread %d: %s\n", block_index[0], block_index[1], block_index[2], current->number, fault);
  _exit(1);
}

static void switch_to(Thread *next) {
  Thread *last = current;
  current = next;
  SANITIZED(__tsan_switch_to_fiber(next->fibre, /* no_sync */ 1));
  swapcontext(&last->context, &next->context);
}

static void sleep_on(const unsigned *counter, const char *awaits) {
  current->counter = counter, current->seen = *counter, current->awaits = awaits;
  switch_to(&engine);
  current->counter = nullptr;
}

static void meet(Meeting &meeting, int size, const char *awaits) {
  if (++meeting.arrived < size) return sleep_on(&meeting.round, awaits);
  meeting.arrived = 0, meeting.round++;
}

int raddle_thread(int dimension) {
  const int below[] = {1, block[0], block[0] * block[1]};
  return current->number / below[dimension] % block[dimension];
}

unsigned raddle_block(int dimension) { return block_index[dimension]; }
unsigned raddle_blocks() { return grid[0]; }
u8 *raddle_shared() { return shared; }

unsigned raddle_offset(const void *address) {
  const i64 offset = (const u8 *)address - shared;
  raddle_require(offset >= 0 && offset < shared_bytes, "an address is outside the block's shared memory");
  return offset;
}

static void synchronise(Meeting &meeting, int size) {
  char *order = &meeting.order[meeting.round % 2];
  release(order);
  meet(meeting, size, "a barrier");
  acquire(order);
}

void raddle_barrier() { synchronise(whole_block, thread_count); }
void raddle_barrier_of(int count) { synchronise(workers, count); }

u64 raddle_exchange(u64 value, int apart) {
  const int own = current->number, first = own / WARP * WARP;
  u64 *values = lanes[warps[own / WARP].round % 2];
  values[own] = value;
  meet(warps[own / WARP], thread_count - first < WARP ? thread_count - first : WARP, "a shuffle");
  return (own ^ apart) < thread_count ? values[own ^ apart] : POISON;
}

static void thread_main() {
  for (;;) {
    acquire(&block_start);
    kernel(parameters);
    raddle_require(current->matrices.count == 0, "it ends with a matrix instruction unfinished");
    raddle_require(current->stores_read == current->stores_issued, "it ends before its stores have read their tiles");
    release(&block_end);
    current->is_done = true;
    switch_to(&engine);
  }
}

static void create(Thread &thread, int number) {
  getcontext(&thread.context);
  thread.number = number;
  thread.context.uc_stack.ss_sp = mmap(nullptr, STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  thread.context.uc_stack.ss_size = STACK;
  raddle_require(thread.context.uc_stack.ss_sp != MAP_FAILED, "there is no memory for a stack");
  makecontext(&thread.context, thread_main, 0);
  SANITIZED(thread.fibre = __tsan_create_fiber(0));
}

static void start_watching(bool counts), start_launch(), start_block(), end_block(), report_counts();
static bool finish_one_copy();

/* Copies are made as late as possible, when no thread can go on, so that a missing wait shows. */
static void run_block() {
  memset(shared, 0xff, shared_bytes);
  start_block();
  for (int n = 0; n < thread_count; n++) {
    if (!threads[n].context.uc_stack.ss_sp) create(threads[n], n);
    threads[n].is_done = false;
  }
  release(&block_start);
  for (;;) {
    bool has_moved = false;
    const Thread *stuck = nullptr;
    for (Thread *each = threads; each < threads + thread_count; each++) {
      if (!each->is_done && (!each->counter || *each->counter != each->seen)) has_moved = true, switch_to(each);
      if (!each->is_done && !stuck) stuck = each;
    }
    if (!stuck) break;
    if (has_moved || finish_one_copy()) continue;
    fprintf(stderr, "deadlock in block (%d, %d, %d): thread %d waits for %s\n", block_index[0], block_index[1], block_index[2], stuck->number, stuck->awaits);
    _exit(1);
  }
  raddle_require(!finish_one_copy(), "the block ends while a copy is in flight");
  acquire(&block_end);
  end_block();
}

static i64 number() {
  i64 value;
  if (fread(&value, sizeof value, 1, stdin) != 1) report_counts(), exit(0);
  return value;
}

/* The first argument is a file that holds the device's memory, and a second asks for counts of
   accesses. The launches come on standard input. */
int main(int argument_count, char **arguments) {
  current = &engine, engine.number = -1;
  SANITIZED(engine.fibre = __tsan_get_current_fiber());
  const int file = open(arguments[1], O_RDWR);
  memory = (u8 *)mmap(nullptr, memory_bytes = lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  raddle_require(memory != MAP_FAILED, "the device's memory cannot be mapped");
  start_watching(argument_count > 2);
  for (;;) {
    kernel = raddle_kernels[number()];
    for (int &extent : grid) extent = number();
    for (int &extent : block) extent = number();
    thread_count = block[0] * block[1] * block[2], shared_bytes = number();
    raddle_require(thread_count <= MAX_THREADS && shared_bytes <= MAX_SHARED, "the launch is too large");
    for (i64 results = number(); results > 0; results--) {
      u8 *start = memory + number();
      memset(start, 0xff, number());
    }
    const i64 map_count = number(), pointer_end = map_count + number(), count = pointer_end + number();
    raddle_map *maps = (raddle_map *)calloc(map_count + 1, sizeof *maps);
    parameters = (void **)calloc(count, sizeof *parameters);
    for (i64 n = 0; n < count; n++) {
      parameters[n] = n < pointer_end ? memory + number() : (void *)number();
      if (n >= map_count) continue;
      raddle_map &map = maps[n];
      map.base = (u8 *)parameters[n], parameters[n] = &map;
      map.element_bytes = number(), map.rank = number(), map.swizzle = number(), map.rounds = number();
      for (int d = 0; d < map.rank; d++)
        map.dims[d] = number(), map.strides[d] = number(), map.box[d] = number(), map.element_strides[d] = number();
    }
    start_launch();
    for (block_index[2] = 0; block_index[2] < grid[2]; block_index[2]++)
      for (block_index[1] = 0; block_index[1] < grid[1]; block_index[1]++)
        for (block_index[0] = 0; block_index[0] < grid[0]; block_index[0]++) run_block();
    free(maps), free(parameters);
  }
}
