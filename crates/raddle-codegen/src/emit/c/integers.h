
/* Vectors of integers. clang finds the instructions in plain C. GCC would go lane by lane, so on x86
   it is given their names, which serve for registers of every size. */
#define RADDLE_OF(element, bytes) element __attribute__((vector_size(bytes)))
#if defined __AVX2__ && !defined __clang__
#define RADDLE_FITS(narrow, wide) (sizeof(narrow) >= 4 && sizeof(wide) <= RADDLE_REGISTER)
#define RADDLE_X86(name, type, a, b, usual) __builtin_choose_expr(RADDLE_FITS(type, type), \
  ({ type result; __asm__(name " %2, %1, %0" : "=v"(result) : "v"(a), "v"(b)); result; }), usual)
#define RADDLE_CONVERT(name, type, a) \
  ({ type result; __asm__(name " %1, %0" : "=v"(result) : "v"(a)); result; })
#define RADDLE_WIDEN(name, type, a) __builtin_choose_expr(RADDLE_FITS(a, type), \
  ({ type result; __asm__(name " %1, %0" : "=v"(result) : "vm"(a)); result; }), \
  __builtin_convertvector(a, type))
#ifdef __AVX512F__
#define RADDLE_REGISTER 64
#define RADDLE_NARROWER RADDLE_CONVERT
#else
#define RADDLE_REGISTER 32
/* Each half of the register gathers its low bytes at its start, and the two are then joined. */
#define RADDLE_LOW_BYTE(n, from, to) ((n) / (to) * (from) + (n) % (to)) % 16
#define RADDLE_LOW4(n, ...) RADDLE_LOW_BYTE(n, __VA_ARGS__), RADDLE_LOW_BYTE(n + 1, __VA_ARGS__), \
  RADDLE_LOW_BYTE(n + 2, __VA_ARGS__), RADDLE_LOW_BYTE(n + 3, __VA_ARGS__)
#define RADDLE_LOW8(...) RADDLE_LOW4(0, __VA_ARGS__), RADDLE_LOW4(4, __VA_ARGS__), RADDLE_FROM8(0)
#define RADDLE_NARROWER(name, type, a) ({ \
  enum { from = sizeof a[0], to = sizeof((type){0}[0]) }; \
  const u8x32 picks = {RADDLE_LOW8(from, to), RADDLE_LOW8(from, to)}; \
  const i32x8 words = {0, sizeof(type) == 8 ? 4 : 1, 4, 5}; \
  type narrow; \
  if (sizeof a < 32) __asm__("vpshufb %x2, %1, %0" : "=x"(narrow) : "x"(a), "x"(picks)); \
  else __asm__("vpshufb %2, %1, %t0; vpermd %t0, %3, %t0" : "=&x"(narrow) : "x"(a), "x"(picks), "x"(words)); \
  narrow; })
#endif
#define RADDLE_NARROW(name, type, a) __builtin_choose_expr(RADDLE_FITS(type, a), \
  RADDLE_NARROWER(name, type, a), __builtin_convertvector(a, type))
#else
#define RADDLE_X86(name, type, a, b, usual) usual
#define RADDLE_WIDEN(name, type, a) __builtin_convertvector(a, type)
#define RADDLE_NARROW RADDLE_WIDEN
#endif

/* Narrows eight `i32` that are known to fit, sooner than a shuffle across the register would. */
#if defined __AVX2__ && !defined __AVX512F__ && !defined __clang__
#define RADDLE_PACK(then, type, a, usual) ({ type packed; \
  __asm__("vextracti128 $1, %1, %x0; vpackssdw %x0, %x1, %x0" then : "=&x"(packed) : "x"(a)); packed; })
#else
#define RADDLE_PACK(then, type, a, usual) usual
#endif

/* The upper half of a product of unsigned lanes, by way of lanes of type `twice`. */
#define RADDLE_HALVES_PRODUCT(a, b, bits) (((a) << bits >> bits) * ((b) << bits >> bits))
#define RADDLE_WORDS_PRODUCT(a, b, bits) \
  RADDLE_X86("vpmuludq", __typeof__(a), a, b, RADDLE_HALVES_PRODUCT(a, b, bits))
#ifdef __clang__
#define RADDLE_HIGH(type, twice, bits, times, a, b) ({ \
  typedef RADDLE_OF(twice, 2 * sizeof(type)) wide; \
  __builtin_convertvector(__builtin_convertvector(a, wide) * __builtin_convertvector(b, wide) >> bits, type); })
#else
#define RADDLE_HIGH(type, twice, bits, times, a, b) ({ \
  typedef RADDLE_OF(twice, sizeof(type)) pairs; \
  pairs p = (pairs)a, q = (pairs)b; \
  (type)(times(p, q, bits) >> bits | (times(p >> bits, q >> bits, bits) & (twice)(~0ull << bits))); })
#endif
#define RADDLE_HIGH8(type, a, b) RADDLE_HIGH(type, u16, 8, RADDLE_HALVES_PRODUCT, a, b)
#define RADDLE_HIGH16(type, a, b) \
  RADDLE_X86("vpmulhuw", type, a, b, RADDLE_HIGH(type, u32, 16, RADDLE_HALVES_PRODUCT, a, b))
#define RADDLE_HIGH32(type, a, b) RADDLE_HIGH(type, u64, 32, RADDLE_WORDS_PRODUCT, a, b)
#define RADDLE_HIGH64(type, a, b) ({ \
  type first = RADDLE_WORDS_PRODUCT(a >> 32, b, 32) + (RADDLE_WORDS_PRODUCT(a, b, 32) >> 32); \
  type second = RADDLE_WORDS_PRODUCT(a, b >> 32, 32) + (first & 0xffffffff); \
  RADDLE_WORDS_PRODUCT(a >> 32, b >> 32, 32) + (first >> 32) + (second >> 32); })
