name: layer
inputs:
- {uid: '%0', expr: {type: {shape: [1, 9, 11, 5], dtype: float32}}}
- {uid: '%1', expr: {type: {shape: [3, 3, 5, 19], dtype: float32}}}
outputs: [{uid: '%4'}]
nodes:
- {name: pad, uid: '%2', expr: {op: {name: pad2d, attrs: {padding: 1}}, args: ['%0']}}
- {name: conv, uid: '%3', expr: {op: {name: conv2d, attrs: {stride: 2}}, args: ['%2', '%1']}}
- {name: relu, uid: '%4', expr: {op: {name: relu, attrs: {}}, args: ['%3']}}
