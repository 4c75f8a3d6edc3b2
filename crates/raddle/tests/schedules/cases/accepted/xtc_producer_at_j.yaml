# The ReLU before a matmul, inside its loop `j`.
# graph: graphs/relu_matmul.yaml
# never stored: relu
i:
j: fuse_producer=0
i#8:
k:
i#4:
j#16:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 7:
#     for j < 5:
#       local relu: f32[8, 33]
#       for relu.i < 8:
#         vector for relu.j < 33:
#           if i * 8 + relu.i < 50: relu[i * 8 + relu.i, relu.j] = max(arg0[i * 8 + relu.i, relu.j], 0.0)
#       for i0 < 2:
#         for k < 33:
#           for i1 < 4:
#             for j0 < 16:
#               if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: C[i * 8 + i0 * 4 + i1, j * 16 + j0] += relu[i * 8 + i0 * 4 + i1, k] * arg1[k, j * 16 + j0]
