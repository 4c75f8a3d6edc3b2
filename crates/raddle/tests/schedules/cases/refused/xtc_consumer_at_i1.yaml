# The ReLU after a matmul, inside its loop `i1`, where the sums are unfinished.
# graph: graphs/matmul_relu.yaml
i:
j:
i#8:
k:
i#4: fuse_consumer
j#16:

# --- expected
# error: cannot apply `relu.compute_at(C, i1)`
#  --> xtc_consumer_at_i1.yaml:7:6
#   |
# 7 | i#4: fuse_consumer
#   |      ^^^^^^^^^^^^^ inside `k` the results of `C` are not finished
#   |
#   = help: the last legal loop is `i0`
