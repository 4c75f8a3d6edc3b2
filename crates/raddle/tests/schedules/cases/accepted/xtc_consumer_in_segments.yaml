# Each segment applies the ReLU to its own columns.
# graph: graphs/matmul_relu.yaml
# never stored: C
i:
j[:64]:
  C: fuse_consumer
  k:
  j#16: vectorize
j[64:]:
  C: fuse_consumer
  k:

# --- expected
# kernel C:
#   buffer relu: f32[50, 70]
#   for i < 50:
#     for j_part0 < 4:
#       local C: f32[1, 16]
#       for j_part0.k < 33:
#         vector for j_part0.j0 < 16:
#           C[i, j_part0 * 16 + j_part0.j0] += arg0[i, j_part0.k] * arg1[j_part0.k, j_part0 * 16 + j_part0.j0]
#       vector for j_part0.j0 < 16:
#         relu[i, j_part0 * 16 + j_part0.j0] = max(C[i, j_part0 * 16 + j_part0.j0], 0.0)
#     for j_part1 < 6:
#       local C: f32[1, 1]
#       for j_part1.k < 33:
#         C[i, j_part1 + 64] += arg0[i, j_part1.k] * arg1[j_part1.k, j_part1 + 64]
#       relu[i, j_part1 + 64] = max(C[i, j_part1 + 64], 0.0)
