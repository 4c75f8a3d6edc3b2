# Padding and ReLU are both inside a strided convolution.
# graph: graphs/layer.yaml
# never stored: pad
# never stored: conv
b:
h: fuse_producer=0 parallelize
w:
f: fuse_consumer
r:
s:
c:
w#4: unroll
f#16: vectorize

# --- expected
# kernel conv:
#   buffer relu: f32[1, 5, 6, 19]
#   for b < 1:
#     parallel for h < 5:
#       local pad: f32[1, 3, 13, 5]
#       for pad.b < 1:
#         for pad.h < 3:
#           for w < 13:
#             vector for c < 5:
#               pad[0, h * 2 + pad.h, w, c] = if h * 2 + pad.h >= 1 and h * 2 + pad.h < 10 and w >= 1 and w < 12 then arg0[0, h * 2 + pad.h - 1, w - 1, c] else 0.0
#       for w < 2:
#         for f < 2:
#           local conv: f32[1, 1, 4, 16]
#           for r < 3:
#             for s < 3:
#               for c < 5:
#                 unrolled for w0 < 4:
#                   vector for f0 < 16:
#                     if w * 4 + w0 < 6 and f * 16 + f0 < 19: conv[0, h, w * 4 + w0, f * 16 + f0] += pad[0, h * 2 + r, w * 8 + w0 * 2 + s, c] * arg1[r, s, c, f * 16 + f0]
#           unrolled for w0 < 4:
#             vector for f0 < 16:
#               if w * 4 + w0 < 6 and f * 16 + f0 < 19: relu[0, h, w * 4 + w0, f * 16 + f0] = max(conv[0, h, w * 4 + w0, f * 16 + f0], 0.0)
