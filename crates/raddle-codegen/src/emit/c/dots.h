
/* Dot products. `a` and `b` hold words of small integers, whose products are added to `sum`. */
typedef i32 word_any __attribute__((aligned(1), may_alias));
typedef f32 f32_word __attribute__((aligned(1), may_alias));
#define RADDLE_DOT(name, type, place, sum, a, b) \
  ({ register type own place = sum; name##_##type(own, a, b); own; })

/* The plain model. `first` says whether the integers of `a` have signs. Those of `b` have. */
#define RADDLE_FIELD(type, lanes, bits, a, n) \
  (u32x##lanes)((type##x##lanes)((u32x##lanes)(a) << (n) * bits) >> (32 - bits))
#define RADDLE_PLAIN_DOT(lanes, bits, first, sum, a, b) \
  _Pragma("GCC unroll 4") for (int term = 0; term < 32 / bits; term++) \
    sum = (i32x##lanes)((u32x##lanes)sum + \
      RADDLE_FIELD(first, lanes, bits, a, term) * RADDLE_FIELD(i32, lanes, bits, b, term))

RADDLE_INLINE i32 raddle_nearest(f32 x) {
  return __builtin_fabsf(x) < 0x1p31f ? (i32)__builtin_rintf(x) : -0x7fffffff - 1;
}

/* GCC would keep a constant of the epilogue in one of the operands' four registers, and spill a sum. */
#if defined __AVX2__ && !defined __AVX512F__
#define RADDLE_VACATE __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3")
#else
#define RADDLE_VACATE
#endif

#ifdef __AVX2__
#define RADDLE_YMM(place) __asm__("ymm" #place)
#define RADDLE_NEAREST(type, a) ({ type result; __asm__("vcvtps2dq %1, %0" : "=v"(result) : "v"(a)); result; })
#define nearest_f32x4(a) RADDLE_NEAREST(i32x4, a)
#define nearest_f32x8(a) RADDLE_NEAREST(i32x8, a)
#ifdef RADDLE_HAS_VNNI
#ifdef __AVX512F__
#define RADDLE_VNNI(name, sum, a, b) __asm__(name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#else
#define RADDLE_VNNI(name, sum, a, b) __asm__("%{vex%} " name " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#endif
#define RADDLE_PAIRS(sum, a, b) RADDLE_VNNI("vpdpwssd", sum, a, b)
#define RADDLE_QUADS(sum, a, b) RADDLE_VNNI("vpdpbusd", sum, a, b)
#define dot_u8i8_i32x4 RADDLE_QUADS
#define dot_u8i8_i32x8 RADDLE_QUADS
#else
#define RADDLE_PAIRS(sum, a, b) ({ __typeof__(a) part; \
  __asm__("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(part) : "v"(a), "v"(b)); })
/* `vpmaddubsw` saturates at 16 bits, which is why the signed integers have only 7. */
static const i16x32 raddle_ones __attribute__((unused)) = {
  1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
#define RADDLE_QUADS(sum, a, b) ({ __typeof__(a) part; \
  __asm__("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0" \
          : "+v"(sum), "=&v"(part) : "v"(a), "v"(b), "m"(raddle_ones)); })
#endif
#define dot_i16_i32x4 RADDLE_PAIRS
#define dot_i16_i32x8 RADDLE_PAIRS
#define dot_u8i7_i32x4 RADDLE_QUADS
#define dot_u8i7_i32x8 RADDLE_QUADS
#ifdef __AVX512F__
#define nearest_f32x16(a) RADDLE_NEAREST(i32x16, a)
#define dot_i16_i32x16 RADDLE_PAIRS
#define dot_u8i7_i32x16 RADDLE_QUADS
#ifdef RADDLE_HAS_VNNI
#define dot_u8i8_i32x16 RADDLE_QUADS
#endif
#endif
#else
#define RADDLE_YMM(place)
#endif

#if defined __aarch64__ && (defined RADDLE_HAS_DOT || defined RADDLE_HAS_I8MM)
#define RADDLE_ARM(extension, name, sum, a, b) \
  __asm__(".arch armv8.2-a+" extension "\n" name " %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b))
#define dot_i8_i32x4(sum, a, b) RADDLE_ARM("dotprod", "sdot", sum, a, b)
#ifdef RADDLE_HAS_I8MM
#define dot_u8i8_i32x4(sum, a, b) RADDLE_ARM("dotprod+i8mm", "usdot", sum, a, b)
#endif
#endif
