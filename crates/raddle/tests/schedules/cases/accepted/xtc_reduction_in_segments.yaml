# The sums start once, and go on through both segments.
# graph: graphs/matmul.yaml
i:
k[:32]:
  j:
k[32:]:
  j:

# --- expected
# kernel C:
#   buffer C: f32[50, 70]
#   for i < 50:
#     for k_part0 < 32:
#       for k_part0.j < 70:
#         C[i, k_part0.j] += arg0[i, k_part0] * arg1[k_part0, k_part0.j]
#     for k_part1 < 1:
#       for k_part1.j < 70:
#         C[i, k_part1.j] += arg0[i, 32] * arg1[32, k_part1.j]
