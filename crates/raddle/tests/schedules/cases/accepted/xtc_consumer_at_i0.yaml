# The ReLU after a matmul, inside its loop `i0`.
# graph: graphs/matmul_relu.yaml
# never stored: C
i:
j:
i#8: fuse_consumer
k:
i#4:
j#16:

# --- expected
# kernel C:
#   buffer relu: f32[50, 70]
#   for i < 7:
#     for j < 5:
#       for i0 < 2:
#         local C: f32[4, 16]
#         for k < 33:
#           for i1 < 4:
#             for j0 < 16:
#               if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: C[i * 8 + i0 * 4 + i1, j * 16 + j0] += arg0[i * 8 + i0 * 4 + i1, k] * arg1[k, j * 16 + j0]
#         for i1 < 4:
#           for j0 < 16:
#             if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: relu[i * 8 + i0 * 4 + i1, j * 16 + j0] = max(C[i * 8 + i0 * 4 + i1, j * 16 + j0], 0.0)
