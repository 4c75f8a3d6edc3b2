# Positions count from the start of the tile.
# graph: graphs/matmul.yaml
i:
j:
i#10:
i[:4]:
  k:
  i#2: unroll
i[4:]:
  k:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 5:
#     for j < 70:
#       for i0 < 1:
#         for i1_part0 < 2:
#           for i1_part0.k < 33:
#             unrolled for i1_part0.i2 < 2:
#               C[i * 10 + i1_part0 * 2 + i1_part0.i2, j] += arg0[i * 10 + i1_part0 * 2 + i1_part0.i2, i1_part0.k] * arg1[i1_part0.k, j]
#         for i1_part1 < 6:
#           for i1_part1.k < 33:
#             C[i * 10 + i1_part1 + 4, j] += arg0[i * 10 + i1_part1 + 4, i1_part1.k] * arg1[i1_part1.k, j]
