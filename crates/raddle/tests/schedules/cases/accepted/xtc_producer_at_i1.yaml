# The ReLU before a matmul, inside its loop `i1`.
# graph: graphs/relu_matmul.yaml
# never stored: relu
i:
j:
i#8:
k:
i#4: fuse_producer=0
j#16:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 7:
#     for j < 5:
#       for i0 < 2:
#         for k < 33:
#           for i1 < 4:
#             local relu: f32[1, 1]
#             for relu.i < 1:
#               for relu.j < 1:
#                 if i * 8 + i0 * 4 + i1 < 50: relu[i * 8 + i0 * 4 + i1, k] = max(arg0[i * 8 + i0 * 4 + i1, k], 0.0)
#             for j0 < 16:
#               if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: C[i * 8 + i0 * 4 + i1, j * 16 + j0] += relu[i * 8 + i0 * 4 + i1, k] * arg1[k, j * 16 + j0]
