# Threads would add into the same results.
# graph: graphs/matmul.yaml
k: parallelize
i:
j:

# --- expected
# error: cannot apply `C.parallel(k)`
#  --> xtc_parallel_reduction.yaml:3:4
#   |
# 3 | k: parallelize
#   |    ^^^^^^^^^^^ `k` is a reduction loop, so threads would add into the same results
#   |
#   = help: run a spatial loop in parallel, or make this one spatial with `rfactor(k)`
