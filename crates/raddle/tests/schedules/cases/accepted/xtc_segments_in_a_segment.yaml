# The loop over the first segment of i steps by a tile that is two levels down.
# graph: graphs/matmul.yaml
i[:48]:
  j[:64]:
    k:
    i#4: unroll
    j#16: vectorize
  j[64:]:
    k:
    i#4:
i[48:]:
  j:
  k:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i_part0 < 12:
#     for i_part0.j_part0 < 4:
#       for i_part0.j_part0.k < 33:
#         unrolled for i_part0.j_part0.i0 < 4:
#           vector for i_part0.j_part0.j0 < 16:
#             C[i_part0 * 4 + i_part0.j_part0.i0, i_part0.j_part0 * 16 + i_part0.j_part0.j0] += arg0[i_part0 * 4 + i_part0.j_part0.i0, i_part0.j_part0.k] * arg1[i_part0.j_part0.k, i_part0.j_part0 * 16 + i_part0.j_part0.j0]
#     for i_part0.j_part1 < 6:
#       for i_part0.j_part1.k < 33:
#         for i_part0.j_part1.i0 < 4:
#           C[i_part0 * 4 + i_part0.j_part1.i0, i_part0.j_part1 + 64] += arg0[i_part0 * 4 + i_part0.j_part1.i0, i_part0.j_part1.k] * arg1[i_part0.j_part1.k, i_part0.j_part1 + 64]
#   for i_part1 < 2:
#     for i_part1.j < 70:
#       for i_part1.k < 33:
#         C[i_part1 + 48, i_part1.j] += arg0[i_part1 + 48, i_part1.k] * arg1[i_part1.k, i_part1.j]
