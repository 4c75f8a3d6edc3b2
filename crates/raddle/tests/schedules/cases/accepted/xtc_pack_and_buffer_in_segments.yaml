# Each segment has its own buffers.
# graph: graphs/matmul.yaml
j[:64]:
  B: pack
  i: buffer=default
  k:
  i#4: unroll
  j#32: vectorize
j[64:]:
  B: pack
  i:
  C: pack
  k:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for j_part0 < 2:
#     local arg1_packed: f32[1, 33, 32] as [j / 32, i, j % 32]
#     for i < 33:
#       vector for j < 32:
#         arg1_packed[i, j_part0 * 32 + j] = arg1[i, j_part0 * 32 + j]
#     for j_part0.i < 13:
#       accumulate C in C_acc
#       for j_part0.k < 33:
#         unrolled for j_part0.i0 < 4:
#           vector for j_part0.j0 < 32:
#             if j_part0.i * 4 + j_part0.i0 < 50: C[j_part0.i * 4 + j_part0.i0, j_part0 * 32 + j_part0.j0] += arg0[j_part0.i * 4 + j_part0.i0, j_part0.k] * arg1_packed[j_part0.k, j_part0 * 32 + j_part0.j0]
#   for j_part1 < 6:
#     local arg1_packed_2: f32[1, 33] as [j, i]
#     for j < 1:
#       vector for i < 33:
#         arg1_packed_2[i, j_part1 + 64] = arg1[i, j_part1 + 64]
#     for j_part1.i < 50:
#       accumulate C in C_acc
#       for j_part1.k < 33:
#         C[j_part1.i, j_part1 + 64] += arg0[j_part1.i, j_part1.k] * arg1_packed_2[j_part1.k, j_part1 + 64]
