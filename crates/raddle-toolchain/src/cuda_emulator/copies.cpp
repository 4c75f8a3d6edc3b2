/* The copy engine, and the barriers in shared memory that it reports to. */

struct Barrier { unsigned block, phase; int count, arrivals; i64 bytes; char order[2]; };
struct Copy { const raddle_map *map; unsigned tile; Barrier *barrier; Thread *issuer; int at[5]; char order; };

enum { MAX_COPIES = 1 << 14 };
static Barrier barriers[MAX_SHARED / 8];
static Copy copies[MAX_COPIES];
static unsigned copies_issued, copies_done;
/* The engine sees a thread's writes only through a proxy fence. */
static char proxy;

void raddle_proxy_fence() { release(&proxy), fence(*current); }

static unsigned swizzled(unsigned address, i64 span) { return span ? address ^ (address >> 7 & (span / 16 - 1)) << 4 : address; }

void raddle_init(u64 *address, unsigned arrivals) {
  raddle_require(raddle_offset(address) % 8 == 0, "a barrier is misaligned");
  note_write(address, 8);
  Barrier &barrier = barriers[raddle_offset(address) / 8];
  barrier.block = blocks_begun, barrier.phase = 0, barrier.count = barrier.arrivals = arrivals, barrier.bytes = 0;
}

static Barrier &barrier_at(u64 *address) {
  note_read(address, 8);
  Barrier &barrier = barriers[raddle_offset(address) / 8];
  raddle_require(barrier.block == blocks_begun, "a barrier is used before it is initialised");
  return barrier;
}

static void count_down(Barrier &barrier, int arrivals, i64 bytes) {
  release(&barrier.order[barrier.phase % 2]);
  barrier.arrivals -= arrivals, barrier.bytes -= bytes;
  raddle_require(barrier.arrivals >= 0, "a barrier has too many arrivals in one phase");
  raddle_require(barrier.bytes < 1 << 20, "a barrier expects 2^20 bytes or more");
  if (barrier.arrivals == 0 && barrier.bytes == 0) barrier.arrivals = barrier.count, barrier.phase++;
}

void raddle_expect(u64 *address, unsigned bytes) { count_down(barrier_at(address), 1, -(i64)bytes); }

void raddle_release(u64 *address) {
  synchronise(warps[current->number / WARP], WARP);
  if (current->number % WARP == 0) count_down(barrier_at(address), 1, 0);
}

void raddle_wait(u64 *address, unsigned parity) {
  Barrier &barrier = barrier_at(address);
  while (barrier.phase % 2 == parity) sleep_on(&barrier.phase, "the end of a barrier's phase");
  acquire(&barrier.order[parity]);
}

static i64 moved(const raddle_map &map, int d) { return (map.box[d] + map.element_strides[d] - 1) / map.element_strides[d]; }

static i64 tile_bytes(const raddle_map &map) {
  i64 bytes = map.element_bytes;
  for (int d = 0; d < map.rank; d++) bytes *= moved(map, d);
  return bytes;
}

void raddle_copy_tile(const raddle_map &map, void *tile, u64 *barrier, int rank, const int *at) {
  raddle_require(rank == map.rank, "a copy has another rank than its map");
  raddle_require(raddle_offset(tile) % (map.swizzle ? 8 * map.swizzle : 128) == 0, "a tile is misaligned in shared memory");
  raddle_require(at[0] * map.element_bytes % 16 == 0, "a tile's rows start at no multiple of 16 bytes");
  raddle_require(copies_issued - copies_done < MAX_COPIES, "too many copies are in flight");
  raddle_offset((u8 *)tile + tile_bytes(map) - 1);
  Copy &copy = copies[copies_issued++ % MAX_COPIES];
  copy.map = &map, copy.tile = raddle_offset(tile), copy.issuer = current;
  copy.barrier = barrier ? &barrier_at(barrier) : nullptr;
  for (int d = 0; d < rank; d++) {
    raddle_require(barrier || at[d] >= 0, "a store starts below zero");
    *(volatile int *)&copy.at[d] = at[d];
  }
  require_fenced(copy.tile, tile_bytes(map), barrier);
  /* The hardware may also start at once. */
  if (barrier) note_write(tile, tile_bytes(map)), memset(tile, 0xff, tile_bytes(map)), release(&copy.order);
  else note_read(tile, tile_bytes(map)), current->stores_issued++;
}

void raddle_finish_stores() {
  while (current->stores_read != current->stores_issued) sleep_on(&current->stores_read, "its stores");
  acquire(&current->stores_read);
}

static bool finish_one_copy() {
  if (copies_done == copies_issued) return false;
  Copy &copy = copies[copies_done++ % MAX_COPIES];
  const raddle_map &map = *copy.map;
  const i64 size = map.element_bytes, bytes = tile_bytes(map);
  acquire(copy.barrier ? &copy.order : &proxy);
  for (i64 slot = 0; slot < bytes / size; slot++) {
    u8 *near = shared + swizzled(copy.tile + slot * size, map.swizzle), *far = map.base;
    bool is_inside = true;
    for (i64 d = 0, rest = slot; d < map.rank; rest /= moved(map, d++)) {
      const i64 coordinate = copy.at[d] + rest % moved(map, d) * map.element_strides[d];
      /* A store drops only whole units of 16 bytes. */
      const i64 tested = d == 0 && !copy.barrier ? coordinate * size / 16 * 16 / size : coordinate;
      is_inside &= coordinate >= 0 && tested < map.dims[d];
      far += coordinate * map.strides[d];
    }
    if (copy.barrier) is_inside ? memcpy(near, far, size) : memset(near, 0, size);
    else if (is_inside) memcpy(far, near, size);
    if (is_inside && block_users) note_in_global(far - memory, size, !copy.barrier);
    if (map.rounds && *(float *)near == *(float *)near) *(unsigned *)near = (*(unsigned *)near + 0x1000) & ~0x1fff;
  }
  if (copy.barrier) count_down(*copy.barrier, 0, bytes);
  else release(&copy.issuer->stores_read), copy.issuer->stores_read++;
  return true;
}
