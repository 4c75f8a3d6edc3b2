name: matmul
inputs:
- {uid: '%0', expr: {type: {shape: [50, 33], dtype: float32}}}
- {uid: '%1', expr: {type: {shape: [33, 70], dtype: float32}}}
outputs: [{uid: '%2'}]
nodes:
- {name: C, uid: '%2', expr: {op: {name: matmul, attrs: {}}, args: ['%0', '%1']}}
