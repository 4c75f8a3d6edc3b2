# j has 70 elements.
# graph: graphs/matmul.yaml
i:
j:
k:
j#128:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 50:
#     for j < 1:
#       for k < 33:
#         for j0 < 70:
#           C[i, j0] += arg0[i, k] * arg1[k, j0]
