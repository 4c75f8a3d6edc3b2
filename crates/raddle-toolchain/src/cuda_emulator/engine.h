/* What an emulated kernel asks of the engine. */
struct raddle_map {
  unsigned char *base;
  long long element_bytes, rank, swizzle, dims[5], strides[5], box[5], element_strides[5];
};
typedef void raddle_entry(void **parameters);
extern raddle_entry *const raddle_kernels[];

int raddle_thread(int dimension);
int raddle_block(int dimension);
unsigned char *raddle_shared();
unsigned raddle_offset(const void *shared);
void raddle_require(bool holds, const char *fault);
void raddle_barrier();
unsigned long long raddle_exchange(unsigned long long value, int apart);
void raddle_proxy_fence();
void raddle_init(unsigned long long *barrier);
void raddle_expect(unsigned long long *barrier, unsigned bytes);
void raddle_wait(unsigned long long *barrier, unsigned parity);
/* A load if it has a barrier, or else a store. */
void raddle_copy_tile(const raddle_map &map, void *tile, unsigned long long *barrier, int rank, const int *at);
void raddle_finish_stores();
void raddle_matrix_fence();
void raddle_matrix(float *results, int columns, unsigned long long a, unsigned long long b, bool flip_a, bool flip_b);
void raddle_commit_matrices();
void raddle_wait_matrices(int pending);
