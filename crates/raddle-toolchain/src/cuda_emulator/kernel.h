/* Stands in for the part of the prelude that needs a GPU. */
#define RADDLE_KERNEL(...) static void
#define RADDLE_UNROLL
#define RADDLE_MAP const raddle_map &

/* Two threads of a warp access memory together if they are on one line in the same iteration. */
struct raddle_trip {
  u64 outer;
  raddle_trip(i64 number) { if (raddle_is_watching) outer = raddle_step(raddle_iteration(), number); }
  ~raddle_trip() { if (raddle_is_watching) raddle_iteration() = outer; }
  static u64 raddle_step(u64 &state, i64 number) { const u64 old = state; return state = (old + number + 1) * 0x9e3779b97f4a7c15, old; }
};
#define RADDLE_TRIP(loop) const raddle_trip loop##_trip(loop);
template <class T> RADDLE_INLINE T &raddle_in(T &cell, int line = __builtin_LINE()) {
  if (raddle_is_watching) raddle_note(&cell, sizeof cell, false, line);
  return cell;
}
template <class T> RADDLE_INLINE T &raddle_out(T &cell, int line = __builtin_LINE()) {
  if (raddle_is_watching) raddle_note(&cell, sizeof cell, true, line);
  return cell;
}
RADDLE_INLINE int raddle_warp() { return raddle_thread(0) / 32; }

#define RADDLE_MATH(name) extern "C" f32 name##f(f32) noexcept; extern "C" f64 name(f64) noexcept;
RADDLE_MATH(fabs) RADDLE_MATH(floor) RADDLE_MATH(ceil) RADDLE_MATH(sqrt)
RADDLE_MATH(exp) RADDLE_MATH(log) RADDLE_MATH(erf) RADDLE_MATH(tanh)
RADDLE_MATH(sin) RADDLE_MATH(cos) RADDLE_MATH(tan) RADDLE_MATH(asin) RADDLE_MATH(acos) RADDLE_MATH(atan)
RADDLE_MATH(sinh) RADDLE_MATH(cosh) RADDLE_MATH(asinh) RADDLE_MATH(acosh) RADDLE_MATH(atanh)
RADDLE_MATH(expm1) RADDLE_MATH(log1p) RADDLE_MATH(rint)
#define RADDLE_MATH2(name) extern "C" f32 name##f(f32, f32) noexcept; extern "C" f64 name(f64, f64) noexcept;
RADDLE_MATH2(pow) RADDLE_MATH2(fmod) RADDLE_MATH2(atan2)
extern "C" f32 fmaf(f32, f32, f32) noexcept; extern "C" f64 fma(f64, f64, f64) noexcept;

RADDLE_INLINE f32 raddle_widen(f16 x) { return (f32)raddle_bits<_Float16>(x); }
RADDLE_INLINE f16 raddle_narrow(f32 x) { return raddle_bits<f16>((_Float16)x); }
RADDLE_INLINE f16 raddle_narrow(f64 x) { return raddle_bits<f16>((_Float16)x); }
RADDLE_INLINE u16 raddle_to_bf16(f32 x) {
  const u32 bits = raddle_bits<u32>(x);
  return x != x ? 0x7fff : (bits + (bits >> 16 & 1) + 0x7fff) >> 16;
}

/* All ones is a NaN in every floating type. */
RADDLE_INLINE void raddle_prefetch(const void *) {}
template <class T> RADDLE_INLINE void raddle_forget(T &registers) { __builtin_memset(&registers, 0xff, sizeof registers); }

RADDLE_INLINE bool raddle_claim(u64 *flag, u64 value) {
  u64 unset = 0;
  return __atomic_compare_exchange_n(flag, &unset, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

template <int bytes> RADDLE_INLINE void raddle_move(void *to, const void *from, int line = __builtin_LINE()) {
  struct __attribute__((may_alias)) chunk { u16 parts[bytes / 2]; };
  raddle_require(((u64)to | (u64)from) % bytes == 0, "a wide access is misaligned");
  raddle_out(*(chunk *)to, line) = raddle_in(*(const chunk *)from, line);
}

template <class T> RADDLE_INLINE T raddle_shuffle(T value, int apart) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return raddle_bits<T>(raddle_exchange(bits, apart));
}

template <class... Int> RADDLE_INLINE void raddle_load_tile(const raddle_map &map, void *tile, u64 *barrier, Int... at) {
  const int all[] = {(int)at...};
  raddle_copy_tile(map, tile, barrier, sizeof...(at), all);
}
template <class... Int> RADDLE_INLINE void raddle_store_tile(const raddle_map &map, void *tile, Int... at) {
  raddle_load_tile(map, tile, nullptr, at...);
}

template <class T> RADDLE_INLINE void raddle_begin_matrices(T &) { raddle_matrix_fence(); }
template <int pending, class T> RADDLE_INLINE void raddle_finish_matrices(T &) { raddle_wait_matrices(pending); }
template <class T> RADDLE_INLINE void raddle_pin_pairs(T &) {}
#define RADDLE_WGMMA(name, columns, type) \
  template <int flip_a, int flip_b> RADDLE_INLINE void name(f32 *results, u64 a, u64 b) { \
    raddle_matrix(results, columns, raddle_##type, nullptr, a, b, flip_a, flip_b); \
  } \
  template <int flip_a, int flip_b> RADDLE_INLINE void name(f32 *results, const u32 *a, u64 b) { \
    raddle_matrix(results, columns, raddle_##type, a, 0, b, flip_a, flip_b); \
  }

/* Calls a kernel with its parameters, which come as a list of addresses. */
template <class T> struct raddle_parameter { static T from(void *address) { return (T)(i64)address; } };
template <> struct raddle_parameter<const raddle_map &> {
  static const raddle_map &from(void *address) { return *(const raddle_map *)address; }
};
struct raddle_in_order {
  template <class Kernel, class... T> raddle_in_order(Kernel kernel, T &&...values) { kernel(values...); }
};
template <class... T> RADDLE_INLINE void raddle_enter(void (*kernel)(T...), void **next) {
  /* Braces evaluate from left to right. */
  raddle_in_order{kernel, raddle_parameter<T>::from(*next++)...};
}
