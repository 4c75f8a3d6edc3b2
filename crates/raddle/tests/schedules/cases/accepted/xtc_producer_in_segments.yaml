# Each segment computes the rows that it needs.
# graph: graphs/relu_matmul.yaml
# never stored: relu
i[:48]:
  A: fuse_producer=0
  j:
  k:
  i#4: unroll
i[48:]:
  A: fuse_producer=0
  j:
  k:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i_part0 < 12:
#     local relu: f32[4, 33]
#     for i < 4:
#       vector for j < 33:
#         relu[i_part0 * 4 + i, j] = max(arg0[i_part0 * 4 + i, j], 0.0)
#     for i_part0.j < 70:
#       for i_part0.k < 33:
#         unrolled for i_part0.i0 < 4:
#           C[i_part0 * 4 + i_part0.i0, i_part0.j] += relu[i_part0 * 4 + i_part0.i0, i_part0.k] * arg1[i_part0.k, i_part0.j]
#   for i_part1 < 2:
#     local relu: f32[1, 33]
#     for i < 1:
#       vector for j < 33:
#         relu[i_part1 + 48, j] = max(arg0[i_part1 + 48, j], 0.0)
#     for i_part1.j < 70:
#       for i_part1.k < 33:
#         C[i_part1 + 48, i_part1.j] += relu[i_part1 + 48, i_part1.k] * arg1[i_part1.k, i_part1.j]
