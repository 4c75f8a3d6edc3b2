# All are reported at once.
# graph: graphs/matmul.yaml
i: paralelize
j: pack=(1,None)
k: unroll=len('abcd')
j#nr: vectorize

# --- expected
# error: unknown annotation `paralelize`
#  --> xtc_several_errors.yaml:3:4
#   |
# 3 | i: paralelize
#   |    ^^^^^^^^^^
#   |
#   = help: did you mean `parallelize`?
#
# error: wrong value for `pack`
#  --> xtc_several_errors.yaml:4:4
#   |
# 4 | j: pack=(1,None)
#   |    ^^^^^^^^^^^^^
#   |
#   = help: write `pack=(INPUT,None,False)`, or a key of its own: `B: pack`
#
# error: expected a whole number of 1 or more, found `len('abcd')`
#  --> xtc_several_errors.yaml:5:4
#   |
# 5 | k: unroll=len('abcd')
#   |    ^^^^^^^^^^^^^^^^^^
#
# error: the parameter `nr` has no value
#  --> xtc_several_errors.yaml:6:1
#   |
# 6 | j#nr: vectorize
#   | ^^^^
#   |
#   = help: write a number in its place, or search with `raddle tune`
