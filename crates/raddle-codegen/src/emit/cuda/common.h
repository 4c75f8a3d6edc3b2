#define RADDLE_BITS(to, from, x) raddle_bits<to>((from)(x))
#define RADDLE_HALF(how, a, usual) raddle_##how(a)
#define fma_f32 fmaf
#define fma_f64 fma
#define sqrt_f32 sqrtf
#define sqrt_f64 sqrt

template <class T> RADDLE_INLINE f16 raddle_narrow(T integer) { return raddle_narrow((f32)integer); }
template <class T> RADDLE_INLINE T raddle_floor_div(T a, T b) { return a / b - (a % b < 0); }
template <class T> RADDLE_INLINE T raddle_floor_mod(T a, T b) { return a % b + (a % b < 0 ? b : 0); }

/* A loop's end is never above its extent. */
#define raddle_min(extent, end) (end)

/* How many of these tiles a persistent block takes, and which in each turn. */
RADDLE_INLINE int raddle_turns(u32 tiles) { return (tiles + raddle_blocks() - 1 - raddle_block(0)) / raddle_blocks(); }
RADDLE_INLINE u32 raddle_tile(u32 turn) { return turn * raddle_blocks() + raddle_block(0); }

RADDLE_INLINE i64 raddle_checked(raddle_fault *fault, u64 check, i64 index, i64 extent, bool wraps, int counts) {
  if (index < extent && index >= (wraps ? -extent : 0)) return index < 0 ? index + extent : index;
  if (counts && raddle_claim(&fault->check, check)) fault->value = index;
  return 0;
}

/* Where an element of `size` bytes lies under a swizzle. */
template <int span, int size> RADDLE_INLINE u32 raddle_swizzled(u32 element) {
  return element ^ (element * size / 128 % (span / 16) * (16 / size));
}

RADDLE_INLINE u64 raddle_descriptor(const void *start, u64 leading, u64 stride, int swizzle) {
  const u64 mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return (raddle_offset(start) & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
}
