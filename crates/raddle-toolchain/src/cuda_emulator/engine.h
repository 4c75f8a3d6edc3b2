/* What an emulated kernel asks of the engine. */
struct raddle_map {
  unsigned char *base;
  long long element_bytes, rank, swizzle, rounds, dims[5], strides[5], box[5], element_strides[5];
};
typedef void raddle_entry(void **parameters);
extern raddle_entry *const raddle_kernels[];

int raddle_thread(int dimension);
unsigned raddle_block(int dimension);
unsigned raddle_blocks();
unsigned char *raddle_shared();
unsigned raddle_offset(const void *shared);
void raddle_require(bool holds, const char *fault);
/* Whether the engine wants to hear of each access, and of the iterations that it belongs to. */
extern bool raddle_is_watching;
void raddle_note(const void *address, int bytes, bool is_write, int line);
unsigned long long &raddle_iteration();
void raddle_barrier();
void raddle_barrier_of(int threads);
unsigned long long raddle_exchange(unsigned long long value, int apart);
void raddle_proxy_fence();
void raddle_init(unsigned long long *barrier, unsigned arrivals);
void raddle_release(unsigned long long *barrier);
void raddle_expect(unsigned long long *barrier, unsigned bytes);
void raddle_wait(unsigned long long *barrier, unsigned parity);
/* A load if it has a barrier, or else a store. */
void raddle_copy_tile(const raddle_map &map, void *tile, unsigned long long *barrier, int rank, const int *at);
void raddle_finish_stores();
void raddle_matrix_fence();
enum raddle_operands { raddle_f16, raddle_bf16, raddle_tf32 };
/* The rows' operand is in `registers` if there are any. */
void raddle_matrix(float *results, int columns, raddle_operands type, const unsigned *registers,
                   unsigned long long a, unsigned long long b, bool flip_a, bool flip_b);
void raddle_commit_matrices();
void raddle_wait_matrices(int pending);
