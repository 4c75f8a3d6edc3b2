#include <cpuid.h>

#define HAS(found, wanted) (((found) & (wanted)) == (wanted))

static int has_instructions(void) {
  unsigned a, b, c, d, enabled;
  if (!__get_cpuid(1, &a, &b, &c, &d) ||
      !HAS(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE))
    return 0;
  /* The system must also save the registers. */
  __asm__("xgetbv" : "=a"(enabled), "=d"(d) : "c"(0));
  if (NEEDS_VNNI && !(__get_cpuid_count(7, !NEEDS_AVX512, &a, &b, &c, &d) &&
                      (NEEDS_AVX512 ? HAS(c, 1u << 11) : HAS(a, 1u << 4))))
    return 0;
  unsigned wanted = bit_AVX2 | bit_BMI | bit_BMI2;
  if (NEEDS_AVX512)
    wanted |= bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  return HAS(enabled, NEEDS_AVX512 ? 0xe6u : 6u) && __get_cpuid_count(7, 0, &a, &b, &c, &d) &&
         HAS(b, wanted);
}
