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

static float halves[1 << 16];
static const bool has_halves = [] {
  for (unsigned short bits = 1; bits; bits++) halves[bits] = __builtin_bit_cast(_Float16, bits);
  return true;
}();

static float decoded(raddle_operands type, const void *bits) {
  if (type == raddle_f16) return halves[*(const unsigned short *)bits];
  const unsigned wide = type == raddle_bf16 ? *(const unsigned short *)bits << 16 : *(const unsigned *)bits & ~0x1fff;
  return *(const float *)&wide;
}

/* An operand in shared memory. The units of a descriptor are 16 bytes. */
struct Operand {
  raddle_operands type;
  bool is_transposed;
  unsigned span, size, start, leading, stride, depths[16];

  Operand(raddle_operands type, u64 descriptor, bool is_transposed) : type(type), is_transposed(is_transposed) {
    const unsigned spans[] = {0, 128, 64, 32};
    span = spans[descriptor >> 62], size = type == raddle_tf32 ? 4 : 2;
    start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    for (unsigned k = 0; k < 32 / size; k++)
      if (span == 0) depths[k] = k * size / 16 * leading + (is_transposed ? k % 8 * 16 : k * size % 16);
      else depths[k] = is_transposed ? k / 8 * stride + k % 8 * span : size * k;
  }

  /* Its row or column `n`. */
  void read(unsigned n, float *line) const {
    unsigned first = start;
    if (span == 0) first += n / 8 * stride + n % 8 * (is_transposed ? 2 : 16);
    else first += is_transposed ? 2 * n / span * leading + 2 * n % span : n / 8 * stride + n % 8 * span;
    for (unsigned k = 0; k < 32 / size; k++) {
      const unsigned offset = raddle_offset(shared + swizzled(first + depths[k], span));
      SANITIZED((note_read(shared + offset, size), require_fenced(offset, size, false)));
      line[k] = decoded(type, shared + offset);
    }
  }
};

/* The thread's part of its instruction number `position`. */
static void multiply(size_t position) {
  const Matrix &matrix = current->matrices.items[position];
  const int t = current->number % WARPGROUP, depth = matrix.type == raddle_tf32 ? 8 : 16;
  const Operand a(matrix.type, matrix.a, matrix.flip_a), b(matrix.type, matrix.b, matrix.flip_b);
  float rows[2][16], column[16];
  for (int half = 0; half < 2; half++) {
    if (!matrix.has_registers) a.read(16 * (t / 32) + t % 32 / 4 + 8 * half, rows[half]);
    for (int k = 0; matrix.has_registers && k < depth; k++) {
      /* The four threads of a row each supply two of every eight steps. */
      const Matrix &supplied = threads[current->number / 4 * 4 + k / 2 % 4].matrices.items[position];
      rows[half][k] = decoded(matrix.type, (const unsigned short *)&supplied.registers[k / 8 * 2 + half] + k % 2);
    }
  }
  for (int own = 0; own < matrix.columns / 4; own++) {
    b.read(8 * (own / 2) + 2 * (t % 4) + own % 2, column);
    for (int half = 0; half < 2; half++) {
      float sum = 0;
      for (int k = 0; k < depth; k++) sum += rows[half][k] * column[k];
      matrix.results[4 * (own / 2) + 2 * half + own % 2] += sum;
    }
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
