
#ifdef __riscv_vector
#include <riscv_vector.h>
/* Fixed vectors would otherwise be put together lane by lane. */
#define RADDLE_LOAD(lanes, group, from, mask) ({ \
  f32x##lanes loaded = {0}; \
  const i32x##lanes wanted = mask; \
  __auto_type on = __riscv_vmsne(__riscv_vle32_v_i32##group((const i32 *)&wanted, lanes), 0, lanes); \
  __riscv_vse32(on, (f32 *)&loaded, __riscv_vle32(on, from, lanes), lanes); \
  loaded; })
#define load_f32x8(from, mask) RADDLE_LOAD(8, m2, from, (mask))
#define load_f32x16(from, mask) RADDLE_LOAD(16, m4, from, (mask))
#define RADDLE_HOLD(type, name, value) type name = value; __asm__("" : "+f"(name))
/* Runs `first` over the strips of begin..end. Each has `vl` lanes, of `f32` in a group of registers. */
#define RADDLE_STRIPS(first, begin, end, group) \
  for (i64 first = begin, left = (end) - first, vl; left > 0 && (vl = __riscv_vsetvl_e32##group(left), 1); \
       first += vl, left -= vl)
#endif

/* What the compiler calls to convert `f16` without Zfhmin. Older run-time libraries lack them. */
#if defined __FLT16_MANT_DIG__ && !defined __riscv_zfhmin
__attribute__((weak)) f32 __extendhfsf2(f16 half) { return raddle_widen(RADDLE_BITS(u16, f16, half)); }
__attribute__((weak)) f16 __truncdfhf2(f64 value) { return RADDLE_BITS(f16, u16, raddle_narrow(value)); }
__attribute__((weak)) f16 __truncsfhf2(f32 value) {
  volatile f64 wide = value; /* or the compiler would call this very function */
  return __truncdfhf2(wide);
}
#endif
