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

void raddle_matrix(float *results, int columns, raddle_operands type, const unsigned *registers, u64 a, u64 b, bool flip_a, bool flip_b) {
  raddle_require(current->is_fenced, "a group of matrix instructions has no fence before it");
  Matrix matrix = {results, columns, current->groups, type, a, b, flip_a, flip_b, registers != nullptr};
  for (int n = 0; registers && n < 4; n++) *(volatile unsigned *)&matrix.registers[n] = registers[n];
  current->matrices.push(matrix);
}

static float decoded(raddle_operands type, const void *bits) {
  if (type == raddle_f16) return *(const _Float16 *)bits;
  const unsigned wide = type == raddle_bf16 ? *(const unsigned short *)bits << 16 : *(const unsigned *)bits & ~0x1fff;
  return *(const float *)&wide;
}

/* The element at depth `k` of an operand's row or column `n`. The units of a descriptor are 16 bytes. */
static float element(raddle_operands type, u64 descriptor, bool is_transposed, unsigned n, unsigned k) {
  const unsigned spans[] = {0, 128, 64, 32}, span = spans[descriptor >> 62], size = type == raddle_tf32 ? 4 : 2;
  const unsigned start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4;
  const unsigned stride = (descriptor >> 32 & 0x3fff) << 4;
  unsigned offset;
  if (span == 0) offset = n / 8 * stride + k * size / 16 * leading + (is_transposed ? k % 8 * 16 + n % 8 * 2 : n % 8 * 16 + k * size % 16);
  else if (is_transposed) offset = k / 8 * stride + k % 8 * span + 2 * n / span * leading + 2 * n % span;
  else offset = n / 8 * stride + n % 8 * span + size * k;
  offset = raddle_offset(shared + swizzled(start + offset, span));
  SANITIZED((note_read(shared + offset, size), require_fenced(offset, size, false)));
  return decoded(type, shared + offset);
}

/* The thread's part of its instruction number `position`. */
static void multiply(size_t position) {
  const Matrix &matrix = current->matrices.items[position];
  const int t = current->number % WARPGROUP, depth = matrix.type == raddle_tf32 ? 8 : 16;
  float rows[2][16];
  for (int half = 0; half < 2; half++)
    for (int k = 0; k < depth; k++) {
      /* The four threads of a row each supply two of every eight steps. */
      const Thread &supplier = threads[current->number / 4 * 4 + k / 2 % 4];
      rows[half][k] = matrix.has_registers
        ? decoded(matrix.type, (const unsigned short *)&supplier.matrices.items[position].registers[k / 8 * 2 + half] + k % 2)
        : element(matrix.type, matrix.a, matrix.flip_a, 16 * (t / 32) + t % 32 / 4 + 8 * half, k);
    }
  for (int own = 0; own < matrix.columns / 4; own++)
    for (int k = 0; k < depth; k++) {
      const float b = element(matrix.type, matrix.b, matrix.flip_b, 8 * (own / 2) + 2 * (t % 4) + own % 2, k);
      for (int half = 0; half < 2; half++) matrix.results[4 * (own / 2) + 2 * half + own % 2] += rows[half][k] * b;
    }
}

void raddle_wait_matrices(int pending) {
  List<Matrix> &own = current->matrices;
  size_t done = 0;
  bool is_shared = false;
  while (done < own.count && own.items[done].group < current->groups - pending) is_shared |= own.items[done++].has_registers;
  if (is_shared) meet_warpgroup();
  for (size_t n = 0; n < done; n++) multiply(n);
  if (is_shared) meet_warpgroup();
  if (done) memmove(own.items, own.items + done, (own.count -= done) * sizeof(Matrix));
}
