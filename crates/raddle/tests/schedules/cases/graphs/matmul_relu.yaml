name: matmul_relu
inputs:
- {uid: '%0', expr: {type: {shape: [50, 33], dtype: float32}}}
- {uid: '%1', expr: {type: {shape: [33, 70], dtype: float32}}}
outputs: [{uid: '%3'}]
nodes:
- {name: C, uid: '%2', expr: {op: {name: matmul, attrs: {}}, args: ['%0', '%1']}}
- {name: relu, uid: '%3', expr: {op: {name: relu, attrs: {}}, args: ['%2']}}
