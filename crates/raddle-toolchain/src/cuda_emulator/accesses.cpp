/* What is learnt from each load and store: races between blocks and missing proxy fences, which the
   sanitizer cannot see, and the accesses that a GPU would be slow with. */

enum { SECTOR = 32, BANKS = 32 };
const unsigned SEVERAL = 1u << 31;

/* The last blocks to write and to read a byte of global memory. */
struct Users { unsigned writer, reader; };
/* One thread's part of what a warp asks for at once. */
struct Access { u64 request; i64 offset; int lane, bytes; bool is_shared; };

bool raddle_is_watching;
static bool is_counting;
static unsigned blocks_begun, first_of_launch;
static Users *block_users;
/* For each byte of shared memory, the reads and the writes that no proxy fence has followed. */
static unsigned unfenced[2][MAX_SHARED];
static List<Access> accesses;
/* For global and for shared memory: all requests, and the slow ones. */
static u64 counts[2][2];

u64 &raddle_iteration() { return current->iteration; }

static void start_watching(bool counts) {
  SANITIZED(block_users = (Users *)mmap(nullptr, memory_bytes * sizeof(Users), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
  raddle_require(block_users != MAP_FAILED, "there is no memory to watch the blocks");
  is_counting = counts, raddle_is_watching = counts || block_users;
}

static void start_launch() { first_of_launch = blocks_begun + 1; }
static void start_block() { blocks_begun++; }

static void note_in_global(i64 offset, int bytes, bool is_write) {
  const auto is_other = [](unsigned block) { return block != blocks_begun && block % SEVERAL >= first_of_launch; };
  for (Users *own = block_users + offset; own < block_users + offset + bytes; own++) {
    raddle_require(!is_other(own->writer) && !(is_write && is_other(own->reader)), "a race between blocks");
    if (is_write) own->writer = blocks_begun;
    else own->reader = blocks_begun + (is_other(own->reader) ? SEVERAL : 0);
  }
}

static void tally(const Unfenced &access, int change) {
  for (unsigned n = 0; n < access.bytes; n++) unfenced[access.is_write][access.start + n] += change;
}

static void fence(Thread &thread) {
  while (thread.unfenced.count) tally(thread.unfenced.items[--thread.unfenced.count], -1);
}

/* For an access by the copy engine or the tensor cores. */
static void require_fenced(unsigned start, unsigned bytes, bool is_write) {
  for (unsigned n = start; block_users && n < start + bytes; n++)
    raddle_require(!unfenced[true][n] && !(is_write && unfenced[false][n]), "a thread's access has no proxy fence after it");
}

void raddle_note(const void *address, int bytes, bool is_write, int line) {
  const bool is_shared = address >= shared && address < shared + MAX_SHARED;
  const i64 offset = (const u8 *)address - (is_shared ? shared : memory);
  if (!is_shared && (offset < 0 || offset >= memory_bytes)) return;
  if (block_users && is_shared) {
    const Unfenced access = {(unsigned)offset, (unsigned)bytes, is_write};
    tally(access, 1), current->unfenced.push(access);
  } else if (block_users) {
    note_in_global(offset, bytes, is_write);
  }
  const u64 request = current->iteration + ((u64)(2 * line + is_write) * MAX_THREADS + current->number / WARP) * 0xd1b54a32d192ed03;
  if (is_counting) accesses.push({request, offset, current->number % WARP, bytes, is_shared});
}

/* These two take the accesses of one request, sorted by address. */
static bool is_uncoalesced(const Access *first, const Access *end) {
  i64 bytes = 0, sectors = 0;
  for (const Access *each = first; each < end; each++) {
    bytes += each == first || each->offset != each[-1].offset ? each->bytes : 0;
    sectors += each == first || each->offset / SECTOR != each[-1].offset / SECTOR;
  }
  return sectors > 2 * ((bytes + SECTOR - 1) / SECTOR);
}

/* The banks serve 128 bytes at a time, so wide accesses go by half or quarter warps. */
static bool has_conflict(const Access *first, const Access *end) {
  const int words = (first->bytes + 3) / 4;
  i64 served[4][BANKS] = {};
  for (const Access *each = first; each < end; each++) {
    i64 &word = served[each->lane * words / WARP][each->offset / 4 % BANKS];
    if (word && word != each->offset / 4 + 1) return true;
    word = each->offset / 4 + 1;
  }
  return false;
}

static void end_block() {
  for (int n = 0; n < thread_count; n++) fence(threads[n]);
  if (!is_counting) return;
  qsort(accesses.items, accesses.count, sizeof(Access), [](const void *left, const void *right) {
    const Access &a = *(const Access *)left, &b = *(const Access *)right;
    return a.request != b.request ? (a.request > b.request) * 2 - 1 : (a.offset > b.offset) - (a.offset < b.offset);
  });
  for (Access *first = accesses.items, *end = first, *last = first + accesses.count; first < last; first = end) {
    while (end < last && end->request == first->request) end++;
    counts[first->is_shared][0]++;
    counts[first->is_shared][1] += (first->is_shared ? has_conflict : is_uncoalesced)(first, end);
  }
  accesses.count = 0;
}

static void report_counts() { fwrite(counts, sizeof counts, is_counting, stdout); }
