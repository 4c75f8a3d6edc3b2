# Three lanes hold partial sums.
# graph: graphs/matmul.yaml
i:
j:
k:
k#3: vectorize

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 50:
#     for j < 70:
#       for k < 11:
#         vector for k0 < 3:
#           C[i, j] += arg0[i, k * 3 + k0] * arg1[k * 3 + k0, j]
