# Input 0 is an input of the graph.
# graph: graphs/matmul.yaml
i: fuse_producer=0
j:
k:

# --- expected
# error: input 0 of node `C` is `arg0`, which no node produces
#  --> xtc_no_producer.yaml:3:4
#   |
# 3 | i: fuse_producer=0
#   |    ^^^^^^^^^^^^^^^
#   |
#   = help: `pack` copies an input of the graph
