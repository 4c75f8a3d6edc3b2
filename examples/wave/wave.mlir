// The wave equation in two dimensions, of second order in time and fourth in space.
// %c is (speed * dt / h)^2. After a number of steps that 3 divides, the wave is in %u again.
!field = !stencil.field<[-2,1026]x[-2,1026]xf32>
!temp = !stencil.temp<?x?xf32>

func.func @wave(%u: !field, %spare: !field, %earlier: !field, %c: !field) {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %steps = arith.constant 1200 : index
  %last:3 = scf.for %t = %zero to %steps step %one
      iter_args(%now = %u, %next = %spare, %before = %earlier) -> (!field, !field, !field) {
    %t0 = stencil.load %now : !field -> !temp
    %t1 = stencil.load %before : !field -> !temp
    %t2 = stencil.load %c : !field -> !temp
    %new = stencil.apply(%a = %t0 : !temp, %b = %t1 : !temp, %k = %t2 : !temp) -> (!temp) {
      %mid = stencil.access %a[0, 0] : !temp
      %n0 = stencil.access %a[-1, 0] : !temp
      %n1 = stencil.access %a[1, 0] : !temp
      %n2 = stencil.access %a[0, -1] : !temp
      %n3 = stencil.access %a[0, 1] : !temp
      %f0 = stencil.access %a[-2, 0] : !temp
      %f1 = stencil.access %a[2, 0] : !temp
      %f2 = stencil.access %a[0, -2] : !temp
      %f3 = stencil.access %a[0, 2] : !temp
      %n01 = arith.addf %n0, %n1 : f32
      %n23 = arith.addf %n2, %n3 : f32
      %near = arith.addf %n01, %n23 : f32
      %f01 = arith.addf %f0, %f1 : f32
      %f23 = arith.addf %f2, %f3 : f32
      %far = arith.addf %f01, %f23 : f32
      %w0 = arith.constant -5.0 : f32
      %w1 = arith.constant 1.3333334 : f32
      %w2 = arith.constant -0.083333336 : f32
      %l0 = arith.mulf %mid, %w0 : f32
      %l1 = arith.mulf %near, %w1 : f32
      %l2 = arith.mulf %far, %w2 : f32
      %l01 = arith.addf %l0, %l1 : f32
      %laplacian = arith.addf %l01, %l2 : f32
      %old = stencil.access %b[0, 0] : !temp
      %factor = stencil.access %k[0, 0] : !temp
      %twice = arith.addf %mid, %mid : f32
      %drift = arith.subf %twice, %old : f32
      %push = arith.mulf %factor, %laplacian : f32
      %sum = arith.addf %drift, %push : f32
      stencil.return %sum : f32
    }
    stencil.store %new to %next(<[0, 0], [1024, 1024]>) : !temp to !field
    scf.yield %next, %before, %now : !field, !field, !field
  }
  func.return
}
