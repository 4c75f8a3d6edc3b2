# i has 50 elements.
# graph: graphs/matmul.yaml
i[:60]:
  j:
  k:
i[60:]:
  j:
  k:

# --- expected
# error: this segment ends at 60, but there are only 50 elements of `i`
#  --> xtc_segment_past_the_end.yaml:3:1
#   |
# 3 | i[:60]:
#   | ^^^^^^
#   |
#   = help: the segments must follow one another from 0 to 50
