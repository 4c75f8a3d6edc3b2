
/* Vector types, named by element and lanes. Those ending in _any may have any alignment. */
#define RADDLE_VECTOR(name, lanes) \
  typedef name name##x##lanes __attribute__((vector_size(lanes * sizeof(name)))); \
  typedef name##x##lanes name##x##lanes##_any __attribute__((aligned(1), may_alias));
#define RADDLE_TYPE(type, name) \
  typedef type name; \
  typedef type name##_any __attribute__((may_alias)); \
  RADDLE_VECTOR(name, 2) RADDLE_VECTOR(name, 4) RADDLE_VECTOR(name, 8) RADDLE_VECTOR(name, 16) \
  RADDLE_VECTOR(name, 32)
RADDLE_TYPE(__INT8_TYPE__, i8) RADDLE_TYPE(__UINT8_TYPE__, u8)
RADDLE_TYPE(__INT16_TYPE__, i16) RADDLE_TYPE(__UINT16_TYPE__, u16)
RADDLE_TYPE(__INT32_TYPE__, i32) RADDLE_TYPE(__UINT32_TYPE__, u32)
RADDLE_TYPE(__INT64_TYPE__, i64) RADDLE_TYPE(__UINT64_TYPE__, u64)
RADDLE_TYPE(float, f32) RADDLE_TYPE(double, f64)
#ifdef __FLT16_MANT_DIG__
RADDLE_TYPE(_Float16, f16)
#else
RADDLE_TYPE(__UINT16_TYPE__, f16)
#endif

#pragma GCC diagnostic ignored "-Wpsabi"
/* GCC would move each operation to its use, which undoes an order that fits the registers, and
   would spill a tile between the short loops of a window. Its `tree-pre` may move a vector above the
   scalars that it is built of. */
#if defined __GNUC__ && !defined __clang__
#pragma GCC optimize("no-tree-ter", "no-tree-vectorize", "no-tree-reassoc", "no-tree-pre", "ira-region=one")
#endif
#define RADDLE_FENCE __asm__ volatile("" ::: "memory")
#define RADDLE_INLINE static inline __attribute__((always_inline, unused))
#define RADDLE_BITS(to, from, x) (((union { from in; to out; }){x}).out)
#define RADDLE_SELECT(type, bits, mask, a, b) ((type)(((bits)(a) & (mask)) | ((bits)(b) & ~(mask))))

RADDLE_INLINE i64 raddle_min(i64 a, i64 b) { return a < b ? a : b; }
RADDLE_INLINE i64 raddle_max(i64 a, i64 b) { return a > b ? a : b; }
RADDLE_INLINE i64 raddle_div(i64 a, i64 b) { return a / b - (a % b < 0); }
RADDLE_INLINE i64 raddle_mod(i64 a, i64 b) { return a % b + (a % b < 0 ? b : 0); }

/* `position` as a subscript, or 0 and a fault. Of several threads, the first reports. */
RADDLE_INLINE i64 raddle_checked(const raddle_call *call, i64 check, i64 position, i64 extent,
                                 int wraps, int counts) {
  i64 subscript = wraps && position < 0 ? position + extent : position, none = 0;
  if (__builtin_expect((u64)subscript < (u64)extent, 1)) return subscript;
  if (counts && __atomic_compare_exchange_n(&call->fault->check, &none, check, 0, __ATOMIC_RELAXED,
                                            __ATOMIC_RELAXED))
    call->fault->value = position;
  return 0;
}

/* What generic vectors cannot say: fused multiply-add, square root, the one-instruction minimum and
   maximum, and loads that skip lanes. `mask` has all bits set in the lanes to load. */
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif
#define RADDLE_EACH(type, lanes, expression) \
  ({ type each; for (int n = 0; n < lanes; n++) each[n] = expression; each; })
#ifdef __riscv_vector
/* Its vector instructions for this crash qemu 7.2. `volatile` keeps the lanes apart. */
#define RADDLE_ROUND(type, lanes, a) \
  RADDLE_EACH(type, lanes, ({ volatile __typeof__(each[0]) lane = (a)[n]; lane; }))
#else
#define RADDLE_ROUND(type, lanes, a) __builtin_convertvector(a, type)
#endif
/* `usual`, but `function` of `a` in the lanes of `mask`. */
#define RADDLE_RARELY(type, lanes, function, a, mask, usual) ({ \
  type result = usual; \
  if (__builtin_expect(RADDLE_ANY(mask), 0)) \
    result = RADDLE_EACH(type, lanes, mask[n] ? function(a[n]) : usual[n]); \
  result; })
#ifdef __AVX2__
#define RADDLE_ANY(mask) __builtin_choose_expr(sizeof mask == 32, \
  __builtin_ia32_movmskps256(RADDLE_BITS(f32x8, __typeof__(mask), mask)), RADDLE_SOME(mask))
#else
#define RADDLE_ANY RADDLE_SOME
#endif
#define RADDLE_SOME(mask) ({ \
  union { __typeof__(mask) all; u64 words[sizeof mask / 8]; } both = {mask}; \
  u64 some = 0; \
  _Pragma("GCC unroll 8") for (unsigned n = 0; n < sizeof mask / 8; n++) some |= both.words[n]; \
  some != 0; })
#define RADDLE_FROM2(n) n, n + 1
#define RADDLE_FROM4(n) RADDLE_FROM2(n), RADDLE_FROM2(n + 2)
#define RADDLE_FROM8(n) RADDLE_FROM4(n), RADDLE_FROM4(n + 4)
#define RADDLE_FROM16(n) RADDLE_FROM8(n), RADDLE_FROM8(n + 8)
#define RADDLE_FROM32(n) RADDLE_FROM16(n), RADDLE_FROM16(n + 16)
#if __has_builtin(__builtin_shufflevector)
#define RADDLE_SHUFFLE(bits, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#define RADDLE_PART(type, lanes, a, first) __builtin_shufflevector(a, a, RADDLE_FROM##lanes(first))
#define RADDLE_JOIN(type, lanes, a, b) __builtin_shufflevector(a, b, RADDLE_FROM##lanes(0))
#else
#define RADDLE_SHUFFLE(bits, a, b, ...) __builtin_shuffle(a, b, (bits){__VA_ARGS__})
#define RADDLE_PART(type, lanes, a, first) RADDLE_EACH(type, lanes, (a)[first + n])
#define RADDLE_JOIN(type, lanes, a, b) \
  ({ __auto_type low = a; __auto_type high = b; \
     RADDLE_EACH(type, lanes, (n < lanes / 2 ? low : high)[n % (lanes / 2)]); })
#endif
#if defined __FMA__ || defined __aarch64__ || defined __riscv_d
/* A lane's bits must not depend on the width of its vector. */
#define RADDLE_FMA(element, lanes, a, b, c) \
  RADDLE_EACH(element##x##lanes, lanes, fma_##element((a)[n], (b)[n], (c)[n]))
#define fma_f32 __builtin_fmaf
#define fma_f64 __builtin_fma
#else
#define RADDLE_FMA(element, lanes, a, b, c) ((a) * (b) + (c))
#define fma_f32(a, b, c) ((a) * (b) + (c))
#define fma_f64(a, b, c) ((a) * (b) + (c))
#endif
#if defined __aarch64__ || defined __riscv_d
#define larger_f32 __builtin_fmaxf
#define smaller_f32 __builtin_fminf
#else
#define larger_f32 larger_f64
#define smaller_f32 smaller_f64
#endif
#define larger_f64(a, b) ((a) > (b) ? (a) : (b))
#define smaller_f64(a, b) ((a) < (b) ? (a) : (b))
#define sqrt_f32 __builtin_sqrtf
#define sqrt_f64 __builtin_sqrt

#if defined __FMA__ && __has_builtin(__builtin_ia32_vfmaddps256)
#ifndef __clang__
#define fma_f32x2(a, b, c) ({ f32x2 fused = c; RADDLE_FMA231("ps", fused, a, b); fused; })
#endif
#define fma_f32x4 __builtin_ia32_vfmaddps
#define fma_f32x8 __builtin_ia32_vfmaddps256
#define fma_f64x2 __builtin_ia32_vfmaddpd
#define fma_f64x4 __builtin_ia32_vfmaddpd256
#elif (defined __FMA__ || defined __aarch64__ || defined __riscv_vector) && \
    __has_builtin(__builtin_elementwise_fma)
#define fma_f32x4 __builtin_elementwise_fma
#define fma_f32x8 __builtin_elementwise_fma
#define fma_f64x2 __builtin_elementwise_fma
#define fma_f64x4 __builtin_elementwise_fma
#ifndef __x86_64__
#define fma_f32x2 __builtin_elementwise_fma
#define fma_f32x16 __builtin_elementwise_fma
#define fma_f64x8 __builtin_elementwise_fma
#endif
#elif defined __aarch64__ && !defined __clang__
#define fma_f32x2 __builtin_aarch64_fmav2sf
#define fma_f32x4 __builtin_aarch64_fmav4sf
#define fma_f64x2 __builtin_aarch64_fmav2df
#elif defined __aarch64__
#include <arm_neon.h>
#define fma_f32x4(a, b, c) vfmaq_f32(c, a, b)
#define fma_f64x2(a, b, c) vfmaq_f64(c, a, b)
#endif

#if __has_builtin(__builtin_elementwise_sqrt)
#define sqrt_f32x4 __builtin_elementwise_sqrt
#define sqrt_f32x8 __builtin_elementwise_sqrt
#define sqrt_f32x16 __builtin_elementwise_sqrt
#define sqrt_f64x2 __builtin_elementwise_sqrt
#define sqrt_f64x4 __builtin_elementwise_sqrt
#define sqrt_f64x8 __builtin_elementwise_sqrt
#elif defined __AVX2__
#define sqrt_f32x4 __builtin_ia32_sqrtps
#define sqrt_f32x8 __builtin_ia32_sqrtps256
#define sqrt_f64x2 __builtin_ia32_sqrtpd
#define sqrt_f64x4 __builtin_ia32_sqrtpd256
#endif

/* GCC would widen `f32` in two halves, and convert `f16` lane by lane. */
#if defined __AVX__ && !defined __clang__
#define from_single_f64x4 __builtin_ia32_cvtps2pd256
#ifdef __AVX512F__
#define from_single_f64x8(a) __builtin_ia32_cvtps2pd512_mask(a, (f64x8){0}, -1, 4)
#endif
#endif
#if defined __F16C__ && !defined __clang__
#define from_half_f32x4(a) __builtin_ia32_vcvtph2ps((i16x8)(i64x2){(i64)(a)})
#define from_half_f32x8(a) __builtin_ia32_vcvtph2ps256((i16x8)(a))
#define to_half_f32x4(a) ((f16x4)((i64x2)__builtin_ia32_vcvtps2ph(a, 4))[0])
#define to_half_f32x8(a) ((f16x8)__builtin_ia32_vcvtps2ph256(a, 4))
#endif

#if defined __aarch64__ && __has_builtin(__builtin_elementwise_max)
#define larger_f32x4 __builtin_elementwise_max
#define smaller_f32x4 __builtin_elementwise_min
#endif

#define RADDLE_FMA231(suffix, sum, a, b) __asm__("vfmadd231" suffix " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
/* Given the choice of three forms, of operands in memory and of registers, GCC spills a tile that
   just fits 16 of them. */
#define RADDLE_ACCUMULATE(suffix, type, place, sum, a, b) do { \
    register type own __asm__("ymm" #place) = sum; \
    RADDLE_FMA231(suffix, own, a, b); \
    sum = own; \
  } while (0)
#if defined __FMA__ && defined __AVX2__
#define accumulate_f32x8(place, sum, a, b) RADDLE_ACCUMULATE("ps", f32x8, place, sum, a, b)
#define accumulate_f64x4(place, sum, a, b) RADDLE_ACCUMULATE("pd", f64x4, place, sum, a, b)
#endif

#ifdef __AVX2__
#define greater_f32x4 __builtin_ia32_maxps
#define greater_f32x8 __builtin_ia32_maxps256
#define lesser_f32x4 __builtin_ia32_minps
#define lesser_f32x8 __builtin_ia32_minps256
#define greater_f64x2 __builtin_ia32_maxpd
#define greater_f64x4 __builtin_ia32_maxpd256
#define lesser_f64x2 __builtin_ia32_minpd
#define lesser_f64x4 __builtin_ia32_minpd256
#define load_f32x4(from, mask) __builtin_ia32_maskloadps((const f32x4 *)(from), mask)
#define load_f32x8(from, mask) __builtin_ia32_maskloadps256((const f32x8 *)(from), mask)
#endif

#ifdef __AVX512F__
#define fma_f32x16(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4)
#define fma_f64x8(a, b, c) __builtin_ia32_vfmaddpd512_mask(a, b, c, -1, 4)
#ifdef __clang__
#define greater_f32x16(a, b) __builtin_ia32_maxps512(a, b, 4)
#define lesser_f32x16(a, b) __builtin_ia32_minps512(a, b, 4)
#else
#define from_half_f32x16(a) __builtin_ia32_vcvtph2ps512_mask((i16x16)(a), (f32x16){0}, -1, 4)
#define to_half_f32x16(a) ((f16x16)__builtin_ia32_vcvtps2ph512_mask(a, 4, (i16x16){0}, -1))
#ifndef sqrt_f32x16
#define sqrt_f32x16(a) __builtin_ia32_sqrtps512_mask(a, a, -1, 4)
#define sqrt_f64x8(a) __builtin_ia32_sqrtpd512_mask(a, a, -1, 4)
#endif
#define greater_f32x16(a, b) __builtin_ia32_maxps512_mask(a, b, a, -1, 4)
#define lesser_f32x16(a, b) __builtin_ia32_minps512_mask(a, b, a, -1, 4)
#endif
#define load_f32x16(from, mask) \
  __builtin_ia32_loadups512_mask(from, (f32x16){0}, __builtin_ia32_cvtd2mask512(mask))
#endif
