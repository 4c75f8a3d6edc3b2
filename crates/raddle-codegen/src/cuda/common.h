template <class T> RADDLE_INLINE T raddle_max(T a, T b) { return a > b || a != a ? a : b; }
template <class T> RADDLE_INLINE T raddle_min(T a, T b) { return a < b || a != a ? a : b; }
template <class T> RADDLE_INLINE bool raddle_is_nan(T a) { return a != a; }
template <class T> RADDLE_INLINE T raddle_abs(T a) { return a > 0 ? a : (T)(0 - (u64)a); }
template <class T> RADDLE_INLINE bool raddle_is_minus_one(T a) { return (T)-1 < (T)1 && a == (T)-1; }
template <class T> RADDLE_INLINE T raddle_quotient(T a, T b) {
  return b == 0 ? 0 : raddle_is_minus_one(b) ? (T)(0 - (u64)a) : (T)(a / b);
}
template <class T> RADDLE_INLINE T raddle_remainder(T a, T b) { return b == 0 || raddle_is_minus_one(b) ? 0 : (T)(a % b); }
/* Casts of floating point that are defined out of range too, as they are for the processors. */
template <class T, class F> RADDLE_INLINE T raddle_truncate(F a) {
  const F limit = (F)(1ull << (8 * sizeof(T) - 1));
  return (T)(a > -limit && a < limit ? a : -limit);
}
template <class F> RADDLE_INLINE u64 raddle_truncate_unsigned(F a) {
  const u64 top = 1ull << 63;
  return a >= (F)top ? (u64)raddle_truncate<i64>(a - (F)top) ^ top : (u64)raddle_truncate<i64>(a);
}
template <class T> RADDLE_INLINE T raddle_floor_div(T a, T b) { return a / b - (a % b < 0); }
template <class T> RADDLE_INLINE T raddle_floor_mod(T a, T b) { return a % b + (a % b < 0 ? b : 0); }

RADDLE_INLINE i64 raddle_checked(raddle_fault *fault, u64 check, i64 index, i64 extent, bool wraps) {
  if (index < extent && index >= (wraps ? -extent : 0)) return index < 0 ? index + extent : index;
  if (raddle_claim(&fault->check, check)) fault->value = index;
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
