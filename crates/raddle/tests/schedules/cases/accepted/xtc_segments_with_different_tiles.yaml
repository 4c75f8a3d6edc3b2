# The outer loop of i steps by the largest tile.
# graph: graphs/matmul.yaml
i:
j[:32]:
  k:
  i#4: unroll
  j#16: vectorize
j[32:64]:
  k:
  i#3:
j[64:]:
  k:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 13:
#     for j_part0 < 2:
#       for j_part0.k < 33:
#         unrolled for j_part0.i0 < 4:
#           vector for j_part0.j0 < 16:
#             if i * 4 + j_part0.i0 < 50: C[i * 4 + j_part0.i0, j_part0 * 16 + j_part0.j0] += arg0[i * 4 + j_part0.i0, j_part0.k] * arg1[j_part0.k, j_part0 * 16 + j_part0.j0]
#     for j_part1 < 32:
#       for j_part1.j_part1.i0 < 2:
#         for j_part1.j_part1.k < 33:
#           for j_part1.i1 < 3:
#             if i * 4 + j_part1.j_part1.i0 * 3 + j_part1.i1 < 50 and j_part1.j_part1.i0 * 3 + j_part1.i1 < 4: C[i * 4 + j_part1.j_part1.i0 * 3 + j_part1.i1, j_part1 + 32] += arg0[i * 4 + j_part1.j_part1.i0 * 3 + j_part1.i1, j_part1.j_part1.k] * arg1[j_part1.j_part1.k, j_part1 + 32]
#     for j_part2 < 6:
#       for j_part2.j_part1.i0 < 4:
#         for j_part2.j_part1.k < 33:
#           if i * 4 + j_part2.j_part1.i0 < 50: C[i * 4 + j_part2.j_part1.i0, j_part2 + 64] += arg0[i * 4 + j_part2.j_part1.i0, j_part2.j_part1.k] * arg1[j_part2.j_part1.k, j_part2 + 64]
