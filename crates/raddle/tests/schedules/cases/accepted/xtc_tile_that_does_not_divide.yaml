# Each tile of 10 ends with a short tile of 2.
# graph: graphs/matmul.yaml
i:
j:
k:
i#10:
i#4:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 5:
#     for j < 70:
#       for k < 33:
#         for i0 < 3:
#           for i1 < 4:
#             if i0 * 4 + i1 < 10: C[i * 10 + i0 * 4 + i1, j] += arg0[i * 10 + i0 * 4 + i1, k] * arg1[k, j]
