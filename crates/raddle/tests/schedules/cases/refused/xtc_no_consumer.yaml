# C is the output, and nothing reads it.
# graph: graphs/matmul.yaml
i:
j: fuse_consumer
k:

# --- expected
# error: node `C` has no consumer
#  --> xtc_no_consumer.yaml:4:4
#   |
# 4 | j: fuse_consumer
#   |    ^^^^^^^^^^^^^
#   |
#   = help: remove `fuse_consumer`
