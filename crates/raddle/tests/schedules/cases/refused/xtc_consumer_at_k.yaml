# The ReLU after a matmul, inside its loop `k`, where the sums are unfinished.
# graph: graphs/matmul_relu.yaml
i:
j:
i#8:
k: fuse_consumer
i#4:
j#16:

# --- expected
# error: cannot apply `relu.compute_at(C, k)`
#  --> xtc_consumer_at_k.yaml:6:4
#   |
# 6 | k: fuse_consumer
#   |    ^^^^^^^^^^^^^ inside `k` the results of `C` are not finished
#   |
#   = help: the last legal loop is `i0`
