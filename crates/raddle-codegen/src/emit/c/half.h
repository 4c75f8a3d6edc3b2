
/* Conversions of `f16` as bits, for compilers and run-time libraries that lack them. */
RADDLE_INLINE f32 raddle_widen(u32 bits) {
  u32 magnitude = (bits & 0x7fff) << 13;
  f32 scaled = RADDLE_BITS(f32, u32, magnitude) * 0x1p112f;
  magnitude = magnitude >= 0x0f800000 ? magnitude | 0x7f800000 : RADDLE_BITS(u32, f32, scaled);
  return RADDLE_BITS(f32, u32, magnitude | (bits & 0x8000) << 16);
}

/* The sum with a power of two, whose last place is that of the result, does the rounding. */
RADDLE_INLINE u16 raddle_narrow(f64 value) {
  u64 bits = RADDLE_BITS(u64, f64, value), exponent = raddle_max(bits >> 52 & 0x7ff, 1023 - 14);
  f64 size = __builtin_fabs(value), sum = size + RADDLE_BITS(f64, u64, (exponent + 42) << 52);
  u16 half = ((exponent - (1023 - 14)) << 10) + (RADDLE_BITS(u64, f64, sum) & 0xfff);
  if (!(size < 65520)) half = size == size ? 0x7c00 : 0x7e00;
  return half | (bits >> 48 & 0x8000);
}

/* `usual` is the conversion of `a` by a compiler that has the type. */
#ifdef __FLT16_MANT_DIG__
#define RADDLE_HALF(how, a, usual) usual
#define RADDLE_HALVES(how, type, lanes, a, usual) usual
#else
#define RADDLE_HALF(how, a, usual) raddle_##how(a)
#define RADDLE_HALVES(how, type, lanes, a, usual) RADDLE_EACH(type, lanes, raddle_##how((a)[n]))
#endif
