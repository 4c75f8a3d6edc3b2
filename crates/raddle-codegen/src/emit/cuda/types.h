typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
struct f16 { u16 bits; };
typedef float f32;
typedef double f64;

/* The first index that was out of range: the number of its check, from 1, and its value. */
struct raddle_fault { u64 check; i64 value; };

template <class To, class From> RADDLE_INLINE To raddle_bits(From value) {
  union { From from; To to; } both = {value};
  return both.to;
}
