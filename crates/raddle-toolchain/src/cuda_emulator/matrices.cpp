/* `wgmma`. An instruction runs only when its thread waits for it, so that a result read too soon
   is stale, and an operand overwritten too soon is wrong. */

static Meeting warpgroups[MAX_THREADS / WARPGROUP];

static void meet_warpgroup() {
  const int group = current->number / WARPGROUP;
  raddle_require((group + 1) * WARPGROUP <= thread_count, "a matrix instruction needs four whole warps");
  meet(warpgroups[group], WARPGROUP, "its warpgroup");
}

void raddle_matrix_fence() { meet_warpgroup(), current->is_fenced = true; }
void raddle_commit_matrices() { current->groups++, current->is_fenced = false; }

void raddle_matrix(float *results, int columns, u64 a, u64 b, bool flip_a, bool flip_b) {
  Thread &own = *current;
  raddle_require(own.is_fenced, "a group of matrix instructions has no fence before it");
  if (own.matrix_count == own.matrix_room)
    own.matrices = (Matrix *)realloc(own.matrices, (own.matrix_room = 2 * own.matrix_room + 8) * sizeof(Matrix));
  own.matrices[own.matrix_count++] = {results, columns, own.groups, a, b, flip_a, flip_b};
}

/* The element at depth `k` of an operand's row or column `n`. The units of a descriptor are 16 bytes. */
static float element(u64 descriptor, bool is_transposed, unsigned n, unsigned k) {
  const unsigned spans[] = {0, 128, 64, 32}, span = spans[descriptor >> 62];
  const unsigned start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4;
  const unsigned stride = (descriptor >> 32 & 0x3fff) << 4;
  unsigned offset;
  if (span == 0) offset = n / 8 * stride + k / 8 * leading + (is_transposed ? k % 8 * 16 + n % 8 * 2 : n % 8 * 16 + k % 8 * 2);
  else if (is_transposed) offset = k / 8 * stride + k % 8 * span + 2 * n / span * leading + 2 * n % span;
  else offset = n / 8 * stride + n % 8 * span + 2 * k;
  const u8 *address = shared + raddle_offset(shared + swizzled(start + offset, span));
  note_read(address, 2);
  return *(const _Float16 *)address;
}

static void multiply(const Matrix &matrix) {
  const int t = current->number % WARPGROUP;
  float rows[2][16];
  for (int half = 0; half < 2; half++)
    for (int k = 0; k < 16; k++) rows[half][k] = element(matrix.a, matrix.flip_a, 16 * (t / 32) + t % 32 / 4 + 8 * half, k);
  for (int own = 0; own < matrix.columns / 4; own++)
    for (int k = 0; k < 16; k++) {
      const float b = element(matrix.b, matrix.flip_b, 8 * (own / 2) + 2 * (t % 4) + own % 2, k);
      for (int half = 0; half < 2; half++) matrix.results[4 * (own / 2) + 2 * half + own % 2] += rows[half][k] * b;
    }
}

void raddle_wait_matrices(int pending) {
  Thread &own = *current;
  int done = 0;
  while (done < own.matrix_count && own.matrices[done].group < own.groups - pending) multiply(own.matrices[done++]);
  if (done) memmove(own.matrices, own.matrices + done, (own.matrix_count -= done) * sizeof(Matrix));
}
