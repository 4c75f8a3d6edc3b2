# The ReLU after a matmul, inside its loop `j0`, where the sums are unfinished.
# graph: graphs/matmul_relu.yaml
i:
j:
i#8:
k:
i#4:
j#16: fuse_consumer

# --- expected
# error: cannot apply `relu.compute_at(C, j0)`
#  --> xtc_consumer_at_j0.yaml:8:7
#   |
# 8 | j#16: fuse_consumer
#   |       ^^^^^^^^^^^^^ inside `k` the results of `C` are not finished
#   |
#   = help: the last legal loop is `i0`
