/* Stands in for the part of the prelude that needs a GPU. */
#define RADDLE_KERNEL(threads) static void
#define RADDLE_UNROLL
#define RADDLE_MAP const raddle_map &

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

/* All ones is a NaN in every floating type. */
template <class T> RADDLE_INLINE void raddle_forget(T &registers) { __builtin_memset(&registers, 0xff, sizeof registers); }

RADDLE_INLINE bool raddle_claim(u64 *flag, u64 value) {
  u64 unset = 0;
  return __atomic_compare_exchange_n(flag, &unset, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

template <int bytes> RADDLE_INLINE void raddle_move(void *to, const void *from) {
  struct __attribute__((may_alias)) chunk { u16 parts[bytes / 2]; };
  raddle_require(((u64)to | (u64)from) % bytes == 0, "a wide access is misaligned");
  *(chunk *)to = *(const chunk *)from;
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
#define RADDLE_WGMMA(columns) \
  template <int flip_a, int flip_b> RADDLE_INLINE void raddle_wgmma_##columns(f32 *results, u64 a, u64 b) { \
    raddle_matrix(results, columns, a, b, flip_a, flip_b); \
  }

/* Calls a kernel with its parameters, which come as a list of addresses. */
template <class T> struct raddle_parameter { static T from(void *address) { return (T)address; } };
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
