# Both loops of a 2 x 2 tile are vectorised.
# graph: graphs/matmul.yaml
i:
j:
k:
i#2: vectorize
j#2: vectorize

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 25:
#     for j < 35:
#       for k < 33:
#         vector for i0 < 2:
#           vector for j0 < 2:
#             C[i * 2 + i0, j * 2 + j0] += arg0[i * 2 + i0, k] * arg1[k, j * 2 + j0]
