name: relu_matmul
inputs:
- {uid: '%0', expr: {type: {shape: [50, 33], dtype: float32}}}
- {uid: '%1', expr: {type: {shape: [33, 70], dtype: float32}}}
outputs: [{uid: '%3'}]
nodes:
- {name: relu, uid: '%2', expr: {op: {name: relu, attrs: {}}, args: ['%0']}}
- {name: C, uid: '%3', expr: {op: {name: matmul, attrs: {}}, args: ['%2', '%1']}}
