# Two of the 14 iterations are left over.
# graph: graphs/matmul.yaml
i:
j:
k:
j#14: unroll=3

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 50:
#     for j < 5:
#       for k < 33:
#         for j0_by_3 < 5:
#           unrolled for j0 < 3:
#             if j0_by_3 * 3 + j0 < 14: C[i, j * 14 + j0_by_3 * 3 + j0] += arg0[i, k] * arg1[k, j * 14 + j0_by_3 * 3 + j0]
