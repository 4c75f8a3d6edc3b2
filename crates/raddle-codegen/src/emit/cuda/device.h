/* Everything that needs a GPU. The emulator has its own version of each. */
#define RADDLE_KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
/* The emulator watches loops, reads and writes through these. */
#define RADDLE_TRIP(loop)
#define raddle_in(...) __VA_ARGS__
#define raddle_out(...) __VA_ARGS__
#define RADDLE_UNROLL _Pragma("unroll")
struct alignas(128) raddle_map { u64 opaque[16]; };
#define RADDLE_MAP const __grid_constant__ raddle_map

RADDLE_INLINE int raddle_thread(int n) { return n == 0 ? threadIdx.x : n == 1 ? threadIdx.y : threadIdx.z; }
RADDLE_INLINE u32 raddle_block(int n) { return n == 0 ? blockIdx.x : n == 1 ? blockIdx.y : blockIdx.z; }
RADDLE_INLINE u32 raddle_blocks() { return gridDim.x; }
/* The shuffle shows the compiler that a warp agrees on it. */
RADDLE_INLINE int raddle_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
RADDLE_INLINE u8 *raddle_shared() {
  extern __shared__ __align__(1024) u8 raddle_shared_memory[];
  return raddle_shared_memory;
}
RADDLE_INLINE u32 raddle_offset(const void *shared) { return (u32)__cvta_generic_to_shared(shared); }
template <class T> RADDLE_INLINE void raddle_forget(T &) {}
RADDLE_INLINE bool raddle_claim(u64 *flag, u64 value) { return atomicCAS(flag, 0ull, value) == 0; }

#ifdef __CUDACC_RTC__
#define __builtin_inff() raddle_bits<f32>(0x7f800000u)
#define __builtin_inf() ((f64)__builtin_inff())
#define __builtin_nanf(payload) raddle_bits<f32>(0x7fc00000u)
#define __builtin_nan(payload) ((f64)__builtin_nanf(payload))
#endif
RADDLE_INLINE f32 raddle_widen(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
RADDLE_INLINE f16 raddle_narrow(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
RADDLE_INLINE f16 raddle_narrow(f64 x) { f16 y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
RADDLE_INLINE u16 raddle_to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
RADDLE_INLINE f32 raddle_maximum(f32 a, f32 b) { f32 y; asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }
RADDLE_INLINE f32 raddle_minimum(f32 a, f32 b) { f32 y; asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b)); return y; }

template <int bytes> RADDLE_INLINE void raddle_move(void *to, const void *from) {
  if (bytes == 16) *(uint4 *)to = *(const uint4 *)from;
  if (bytes == 8) *(uint2 *)to = *(const uint2 *)from;
  if (bytes == 4) *(u32 *)to = *(const u32 *)from;
  if (bytes == 2) *(u16 *)to = *(const u16 *)from;
}

RADDLE_INLINE void raddle_prefetch(const void *line) { asm volatile("prefetch.global.L2 [%0];" :: "l"(line)); }

/* Blocks that shuffle are whole warps, and no thread leaves early, so the mask is always full. */
template <class T> RADDLE_INLINE T raddle_shuffle(T value, int apart) { return (T)__shfl_xor_sync(~0u, value, apart); }
RADDLE_INLINE void raddle_barrier() { __syncthreads(); }
RADDLE_INLINE void raddle_barrier_of(int threads) { asm volatile("bar.sync 1, %0;" :: "r"(threads) : "memory"); }
RADDLE_INLINE void raddle_proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

RADDLE_INLINE void raddle_init(u64 *barrier, u32 arrivals) {
  if (raddle_offset(raddle_shared()) % 1024 != 0) __trap(); /* Swizzles follow the address. */
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(raddle_offset(barrier)), "r"(arrivals) : "memory");
}
RADDLE_INLINE void raddle_release(u64 *barrier) {
  __syncwarp();
  asm volatile("{ .reg .pred first;\n setp.eq.u32 first, %1, 0;\n @first mbarrier.arrive.shared::cta.b64 _, [%0]; }"
               :: "r"(raddle_offset(barrier)), "r"(threadIdx.x % 32) : "memory");
}
RADDLE_INLINE void raddle_expect(u64 *barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(raddle_offset(barrier)), "r"(bytes) : "memory");
}
RADDLE_INLINE void raddle_wait(u64 *barrier, u32 parity) {
  asm volatile("{ .reg .pred done;\n again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n @!done bra again; }"
               :: "r"(raddle_offset(barrier)), "r"(parity) : "memory");
}

#define RADDLE_TILE_COPIES(rank, parameters, places, ...) \
  RADDLE_INLINE void raddle_load_tile(const raddle_map &map, void *tile, u64 *barrier, RADDLE_LIST parameters) { \
    asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%0, {" places "}], [%2];" \
                 :: "l"(&map), "r"(raddle_offset(tile)), "r"(raddle_offset(barrier)), __VA_ARGS__ : "memory"); \
  } \
  RADDLE_INLINE void raddle_store_tile(const raddle_map &map, const void *tile, RADDLE_LIST parameters) { \
    asm volatile("cp.async.bulk.tensor." rank ".global.shared::cta.bulk_group [%0, {" places "}], [%1];" \
                 :: "l"(&map), "r"(raddle_offset(tile)), "n"(0), __VA_ARGS__ : "memory"); \
  }
#define RADDLE_LIST(...) __VA_ARGS__
RADDLE_TILE_COPIES("1d", (int a), "%3", "r"(a))
RADDLE_TILE_COPIES("2d", (int a, int b), "%3, %4", "r"(a), "r"(b))
RADDLE_TILE_COPIES("3d", (int a, int b, int c), "%3, %4, %5", "r"(a), "r"(b), "r"(c))
RADDLE_TILE_COPIES("4d", (int a, int b, int c, int d), "%3, %4, %5, %6", "r"(a), "r"(b), "r"(c), "r"(d))
RADDLE_TILE_COPIES("5d", (int a, int b, int c, int d, int e), "%3, %4, %5, %6, %7", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e))
RADDLE_INLINE void raddle_finish_stores() {
  asm volatile("cp.async.bulk.commit_group;\n cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/* Keeps the compiler from moving a use of the results across the instruction beside it. */
template <int count> RADDLE_INLINE void raddle_pin(f32 (&results)[count]) {
  RADDLE_UNROLL for (int n = 0; n < count; n++) asm volatile("" : "+f"(results[n]) :: "memory");
}
template <class T, int count> RADDLE_INLINE void raddle_pin_pairs(T (&halves)[count]) {
  RADDLE_UNROLL for (int n = 0; n < count / 2; n++) asm volatile("" : "+r"(((u32 *)halves)[n]) :: "memory");
}
template <class T> RADDLE_INLINE void raddle_begin_matrices(T &results) {
  raddle_pin(results);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
RADDLE_INLINE void raddle_commit_matrices() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending, class T> RADDLE_INLINE void raddle_finish_matrices(T &results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(pending) : "memory");
  raddle_pin(results);
}
