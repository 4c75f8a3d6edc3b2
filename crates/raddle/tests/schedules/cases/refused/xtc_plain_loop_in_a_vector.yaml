# Only the innermost loops can be vectors.
# graph: graphs/matmul.yaml
i:
j:
j#16: vectorize
k:

# --- expected
# error: cannot apply `C.vectorize(j0)`
#  --> xtc_plain_loop_in_a_vector.yaml:5:7
#   |
# 5 | j#16: vectorize
#   |       ^^^^^^^^^ `j0` is not innermost: `k` runs inside it
#   |
#   = help: reorder(k, j0) first
