# The other segment would get no ReLU.
# graph: graphs/matmul_relu.yaml
i:
j[:64]:
  C: fuse_consumer
  k:
j[64:]:
  k:

# --- expected
# error: cannot apply `relu.compute_at(C, j_part0)`
#  --> xtc_consumer_in_one_segment.yaml:5:6
#   |
# 5 |   C: fuse_consumer
#   |      ^^^^^^^^^^^^^ all of `relu` is needed, and some may never be computed
#   |
#   = help: choose a loop further out, or leave the stage in a kernel of its own
