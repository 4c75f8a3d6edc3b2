# The last tile ends inside its first segment.
# graph: graphs/matmul.yaml
i:
j:
k:
i#12:
i[:5:]:
i[:4:]: unroll
i[9:]:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 5:
#     for j < 70:
#       for k < 33:
#         for i0 < 1:
#           for i1_part0 < 5:
#             if i * 12 + i1_part0 < 50: C[i * 12 + i1_part0, j] += arg0[i * 12 + i1_part0, k] * arg1[k, j]
#           unrolled for i1_part1 < 4:
#             if i * 12 + i1_part1 < 45: C[i * 12 + i1_part1 + 5, j] += arg0[i * 12 + i1_part1 + 5, k] * arg1[k, j]
#           for i1_part2 < 3:
#             if i * 12 + i1_part2 < 41: C[i * 12 + i1_part2 + 9, j] += arg0[i * 12 + i1_part2 + 9, k] * arg1[k, j]
