# The ReLU after a matmul, inside its loop `j`.
# graph: graphs/matmul_relu.yaml
# never stored: C
i:
j: fuse_consumer
i#8:
k:
i#4:
j#16:

# --- expected
# kernel C:
#   buffer relu: f32[50, 70]
#   for i < 7:
#     for j < 5:
#       local C: f32[8, 16]
#       for i0 < 2:
#         for k < 33:
#           for i1 < 4:
#             for j0 < 16:
#               if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: C[i * 8 + i0 * 4 + i1, j * 16 + j0] += arg0[i * 8 + i0 * 4 + i1, k] * arg1[k, j * 16 + j0]
#       for i0 < 2:
#         for i1 < 4:
#           for j0 < 16:
#             if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: relu[i * 8 + i0 * 4 + i1, j * 16 + j0] = max(C[i * 8 + i0 * 4 + i1, j * 16 + j0], 0.0)
