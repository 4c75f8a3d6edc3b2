# The ReLU before a matmul, inside its loop `j0`.
# graph: graphs/relu_matmul.yaml
# never stored: relu
i:
j:
i#8:
k:
i#4:
j#16: fuse_producer=0

# --- expected
# warning: `relu.compute_at(C, j0)` multiplies the work of `relu`
#  --> xtc_producer_at_j0.yaml:9:7
#   |
# 9 | j#16: fuse_producer=0
#   |       ^^^^^^^^^^^^^^^ each element is computed about 90 times
#   |
#   = help: choose a loop further out
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 7:
#     for j < 5:
#       for i0 < 2:
#         for k < 33:
#           for i1 < 4:
#             for j0 < 16:
#               local relu: f32[1, 1]
#               for relu.i < 1:
#                 for relu.j < 1:
#                   if i * 8 + i0 * 4 + i1 < 50: relu[i * 8 + i0 * 4 + i1, k] = max(arg0[i * 8 + i0 * 4 + i1, k], 0.0)
#               if i * 8 + i0 * 4 + i1 < 50 and j * 16 + j0 < 70: C[i * 8 + i0 * 4 + i1, j * 16 + j0] += relu[i * 8 + i0 * 4 + i1, k] * arg1[k, j * 16 + j0]
