// Three rotating buffers, far diagonals, a scalar, the coordinates, a field along y alone that is read
// at an offset, and an argument that nothing uses.
func.func @wave(%a: !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, %b: !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>,
    %c: !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, %damping: !stencil.field<[-2,9]xf32>, %speed: f32, %unused: memref<40x3xf64>) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 7 : index
  %last:3 = scf.for %t = %zero to %steps step %one iter_args(%now = %a, %next = %b, %before = %c)
      -> (!stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>) {
    %t0 = stencil.load %now : !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32> -> !stencil.temp<?x?x?xf32>
    %t1 = stencil.load %before : !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32> -> !stencil.temp<?x?x?xf32>
    %t2 = stencil.load %damping : !stencil.field<[-2,9]xf32> -> !stencil.temp<?xf32>
    %new = stencil.apply(%u = %t0 : !stencil.temp<?x?x?xf32>, %p = %t1 : !stencil.temp<?x?x?xf32>,
        %d = %t2 : !stencil.temp<?xf32>, %k = %speed : f32) -> (!stencil.temp<?x?x?xf32>) {
      %near = stencil.access %u[4, -4, 1] : !stencil.temp<?x?x?xf32>
      %far = stencil.access %u[-4, 3, -4] : !stencil.temp<?x?x?xf32>
      %old = stencil.access %p[0, 1, 0] : !stencil.temp<?x?x?xf32>
      %weight = stencil.access %d[_, 2, _] : !stencil.temp<?xf32>
      %x = stencil.index 0 <[1, 0, 0]>
      %y = stencil.index 1 <[0, 0, 0]>
      %xy = arith.muli %x, %y : index
      %whole = arith.index_cast %xy : index to i64
      %place = arith.sitofp %whole : i64 to f32
      %push = arith.mulf %near, %k : f32
      %drift = arith.subf %far, %old : f32
      %damped = arith.mulf %drift, %weight : f32
      %sum = arith.addf %push, %damped : f32
      %value = arith.addf %sum, %place : f32
      stencil.return %value : f32
    }
    stencil.store %new to %next(<[0, 0, 0], [9, 7, 21]>) : !stencil.temp<?x?x?xf32> to !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>
    scf.yield %next, %before, %now : !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>, !stencil.field<[-4,13]x[-4,11]x[-4,25]xf32>
  }
  func.return
}
